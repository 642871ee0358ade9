//! A job's way through a site: on bare metal, in a `direct` VM and in a `registered` one.

use serde_json::{Value, json};
use topcluster_integration_tests::{
    Job, Jsdl, Sandbox, Shell, example_job, other_release, wait_until,
};

fn submit_example<'a>(user: &Shell<'a>, name: &str) -> Job<'a> {
    user.write(name, example_job(name));
    user.job(&user.json(&["submit", name])["id"])
}

/// The same command for each of the three ways to run.
fn everywhere(job: &Jsdl) -> [Jsdl; 3] {
    [job.clone(), job.clone().in_direct_vm(), job.clone().in_registered_vm()]
}

fn slurm_job(site: &Sandbox, id: &Value) -> String {
    site.root().sh(&format!("scontrol show job {}", id.as_str().unwrap()))
}

#[test]
fn a_job_that_a_host_qualifies_for_is_one_slurm_job_and_no_vm() {
    let site = Sandbox::up(&[]);
    let status = submit_example(&site.alice(), "bare-metal.jsdl").completed();
    assert_eq!(status["nodes"][0]["kind"], "physical");
    assert_eq!(status["nodes"][0]["obtained"], Value::Null);
    site.assert_nothing_is_left();
    let known = site.root().sh("squeue --noheader --states=all --format='%j %u %T'");
    assert_eq!(known, "bare-metal alice COMPLETED\n");
    assert_eq!(site.root().sh("virsh list --all --name").trim(), "");
}

#[test]
fn a_missing_system_and_application_get_a_cold_vm_and_then_the_paused_one() {
    let site = Sandbox::up(&[]);
    site.add_example_app("greeter/1.0");
    let [cold, warm] = [(); 2].map(|()| {
        let job = submit_example(&site.alice(), "debian-13-app.jsdl");
        let output = job.result();
        assert!(output.contains(&format!("VERSION_ID=\"{}\"", other_release())), "{output}");
        assert!(output.ends_with("Hello, world, from greeter 1.0\n"), "{output}");
        job.status()["nodes"][0].clone()
    });
    assert_eq!(cold["obtained"], "cold");
    assert_eq!(cold["installed"], json!([{ "application": "greeter/1.0", "built": true }]));
    assert_eq!((&warm["obtained"], &warm["name"]), (&json!("paused"), &cold["name"]));
    assert_eq!(warm["installed"], json!([]));
    site.assert_nothing_is_left();
}

#[test]
fn a_registered_vm_is_a_slurm_node_while_its_job_runs() {
    let site = Sandbox::up(&[]);
    let job = submit_example(&site.alice(), "virtual-debian-12.jsdl");
    let output = job.result();
    let status = job.status();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let (node, inner) = (text(&status["nodes"][0]["name"]), text(&status["inner_job"]));
    assert_eq!(output, format!("host {node}, Slurm job {inner}, partition virtual\n"));
    site.assert_nothing_is_left();

    let job = site.alice().submit(&Jsdl::sh("sleep 600").in_registered_vm());
    assert_eq!(job.running()["nodes"][0]["obtained"], "paused");
    let listed = site.alice().sh("sinfo --noheader --Node --partition virtual --format='%N %T'");
    assert_eq!(listed, format!("{node} allocated\n"));
    job.cancel();
    site.assert_nothing_is_left();
}

#[test]
fn a_job_runs_as_its_submitter_and_its_exit_code_comes_back() {
    let site = Sandbox::up(&[]);
    let bob = site.user("bob");
    let jobs = everywhere(&Jsdl::sh("id; echo trouble >&2; exit 3")).map(|job| bob.submit(&job));
    let statuses = jobs.map(|job| {
        let status = job.ended();
        assert_eq!((&status["state"], &status["exit_code"]), (&json!("failed"), &json!(3)));
        let logs = bob.topcluster(&["logs", &job.id]);
        assert_eq!(logs.stdout, "uid=61002(bob) gid=61002(bob) groups=61002(bob)\n");
        assert_eq!(logs.stderr, "trouble\n");
        site.alice().topcluster(&["status", &job.id]).refusal();
        status
    });
    site.assert_nothing_is_left();
    for status in statuses {
        let placeholder = slurm_job(&site, &status["placeholder"]);
        assert!(placeholder.contains("UserId=bob") && placeholder.contains("ExitCode=3:0"));
    }
    bob.topcluster(&["submit", "job.jsdl", "--wait"]).assert_code(3);
}

#[test]
fn a_plain_sbatch_job_gets_neither_held_cores_nor_a_virtual_node() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let job = site.alice().submit(&Jsdl::sh("sleep 600").in_registered_vm().cores(2));
    let node = job.running()["nodes"][0]["name"].as_str().unwrap().to_owned();

    let bob = site.user("bob");
    let reservation = bob.sh("squeue --noheader --partition virtual --format=%v");
    for option in ["--nice=0", "--oversubscribe", &format!("--reservation={}", reservation.trim())]
    {
        let sbatch = ["sbatch", "--partition=virtual", option, "--wrap", "uname -n"];
        assert_ne!(bob.run(&sbatch).code, Some(0), "{option}");
    }
    assert_ne!(bob.run(&["sbatch", "--nodelist", &node, "--wrap", "uname -n"]).code, Some(0));

    bob.sh("sbatch --output=plain.out --wrap 'uname -n'");
    wait_until("Slurm to find no room", || {
        bob.sh("squeue --noheader --me --format='%T %r'") == "PENDING Resources\n"
    });
    job.cancel();
    site.assert_nothing_is_left();
    assert_eq!(bob.sh("cat plain.out"), "host1\n");
}

#[test]
fn a_job_is_cancelled_in_every_phase() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (alice, root) = (site.alice(), site.root());
    for action in ["deploy", "start"] {
        let steps = match action {
            "deploy" => "<run>sleep 600</run>",
            _ => r#"<run>true</run></action><action name="start"><run>sleep 600</run>"#,
        };
        let template = format!(
            r#"<top name="slow-{action}" version="1"><action name="deploy">{steps}</action></top>"#
        );
        root.write("/run/slow.addl", template);
        root.topcluster(&["apps", "add", "/run/slow.addl"]).assert_code(0);
    }
    let cancel_when = |job: &Job, detail: &str| {
        job.reach(detail, |status| status["detail"].as_str().unwrap().starts_with(detail));
        assert_eq!(job.cancel()["state"], "cancelled", "{detail}");
    };
    let sleep = Jsdl::sh("sleep 600");

    let blocker = alice.submit(&sleep.clone().cores(2));
    blocker.running();
    cancel_when(&alice.submit(&sleep), "waiting in the scheduler");
    cancel_when(&blocker, "running");
    cancel_when(&alice.submit(&sleep.clone().app("slow-deploy")), "installing");
    cancel_when(&alice.submit(&sleep.clone().app("slow-start")), "starting");

    let direct = sleep.clone().in_direct_vm();
    root.sh("kill -STOP $(cat /run/sandbox/libvirtd.pid)");
    let booting = alice.submit(&direct);
    booting.reach("its boot", |status| status["detail"] == "booting a VM");
    alice.topcluster(&["cancel", &booting.id, "--no-wait"]).assert_code(0);
    root.sh("kill -CONT $(cat /run/sandbox/libvirtd.pid)");
    assert_eq!(booting.ended()["state"], "cancelled");
    cancel_when(&alice.submit(&direct), "running");
    cancel_when(&alice.submit(&direct.app("slow-deploy")), "installing");

    root.sh("scontrol update PartitionName=virtual State=DOWN");
    let inner_job_waits = alice.submit(&sleep.in_registered_vm());
    inner_job_waits.reach("its inner job", |status| status["inner_job"].is_string());
    assert_eq!(inner_job_waits.cancel()["state"], "cancelled");

    site.assert_nothing_is_left();
    assert_eq!(root.run(&["pgrep", "--full", "^sleep 600"]).stdout, "");
}

#[test]
fn bad_input_is_refused_with_its_line_and_what_the_site_offers() {
    let site = Sandbox::up(&[]);
    site.add_example_app("greeter/1.0");
    let job = || Jsdl::sh("true");
    let cases = [
        (job().resource("<Unclosed>"), "</Resources>", "Unclosed"),
        (job().os("plan-9"), "plan-9", "debian-12, debian-13"),
        (job().app("gretter"), "gretter", "greeter"),
        (job().cores(3), "IndividualCPUCount", "2"),
        (job().exact("TotalCPUCount", 5), "TotalCPUCount", "4"),
    ];
    for (document, culprit, offer) in cases {
        let message = site.alice().try_submit(&document).refusal();
        let place = format!("error: job.jsdl:{}:", document.line_of(culprit));
        let cause = message.strip_prefix(&place).unwrap_or_else(|| panic!("{place} {message}"));
        assert!(cause.contains(offer), "{message}");
    }
    assert_eq!(site.alice().json(&["jobs"]), json!([]));
    let as_root = site.root().topcluster(&["submit", "/home/alice/job.jsdl"]);
    assert!(as_root.stderr.contains("no jobs as root"), "{as_root:?}");
}
