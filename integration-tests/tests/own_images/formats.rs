//! Archives and SIF files, of systems that have little in them.

use topcluster_integration_tests::{Sandbox, apptainer, checkout, image_of_tree, tree_with};

use super::support::make;

const JSDL: &str = r#"<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl"><JobDescription>
  <Application/>
  <Image xmlns="urn:topcluster:jsdl:1">docker-archive:musl.tar</Image>
</JobDescription></JobDefinition>"#;

#[test]
#[ignore = "long"]
fn a_musl_image_without_a_shell_runs_by_every_door_and_a_changed_one_is_not_reused() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let alice = site.alice();
    let source = checkout("integration-tests/tests/own_images/old_call.c");
    let image = image_of_tree("docker-archive:musl.tar", r#"--entrypoint '["/app"]'"#);
    make(
        &site,
        &format!(
            "mkdir -p tree/lib; musl-gcc -o tree/app {}; cp /lib/ld-musl-x86_64.so.1 tree/lib
        echo first >tree/open; chmod 666 tree/open
        {image}",
            source.display()
        ),
    );
    alice.write("job.jsdl", JSDL);
    let by_document = alice.job(&alice.json(&["submit", "job.jsdl"])["id"]);
    assert_eq!(by_document.result(), "it is late\n");
    let image = "--image docker-archive:musl.tar";
    assert_eq!(alice.sh(&format!("salloc -Q topcluster exec {image}")), "it is late\n");
    site.assert_nothing_is_left();
    let obtained = ["cat /open; echo second >/open", "cat /open"].map(|script| {
        let submit = ["submit", "--image=docker-archive:musl.tar", "-o", "out", "--wrap", script];
        let status = alice.job(&alice.json(&submit)["id"]).completed();
        format!("{} {}", status["nodes"][0]["obtained"], alice.sh("cat out"))
    });
    assert_eq!(obtained, ["\"paused\" first\n", "\"cold\" first\n"]);

    alice.write("needs-bash", "#!/bin/bash\n");
    let refusal = alice.sh(&format!("sbatch -Q -W -o out {image} needs-bash || cat out"));
    assert!(refusal.contains("cannot run `/bin/bash`"), "{refusal}");
    alice.sh("head -c 5000 musl.tar >cut.tar");
    let broken =
        alice.job(&alice.json(&["submit", "--image=docker-archive:cut.tar"])["id"]).ended();
    assert!(
        broken["attempts"] == 1 && broken["detail"].as_str().unwrap().contains("cut.tar"),
        "{broken}"
    );
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long, and needs micromamba"]
fn a_sif_file_from_condas_apptainer_has_its_variables_and_its_run_script() {
    let (apptainer, site) = (apptainer(), Sandbox::up(&["--hosts", "1", "--no-bridge"]));
    let alice = site.alice();
    let image = image_of_tree(
        "oci-archive:base.tar",
        r#"--env A=image --env B=image --entrypoint '["echo","run"]' --cmd default"#,
    );
    make(
        &site,
        &format!("{}\n{image}\n{apptainer} build tool.sif oci-archive:base.tar", tree_with(&[])),
    );
    let script = "echo $A $B $C; entrypoint; entrypoint given; A=step srun sh -c \"echo \\$A\"";
    let output = alice.sh(&format!("A=own C=own APPTAINERENV_B=over sbatch -Q -W -o out --image tool.sif --wrap '{script}'; grep -v ^topcluster: out"));
    assert_eq!(output, "image over own\nrun default\nrun given\nstep\n");
}
