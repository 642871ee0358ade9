use serde_json::Value;
use topcluster_integration_tests::{Jsdl, Sandbox, host_os, other_os};

use super::support::{await_pool, summary};

/// The hosts' own system stands for the paper's Linux, and the other for its Windows.
#[test]
fn the_four_jobs_of_the_papers_figure_2_run_where_it_shows() {
    let hosts = [
        "cores=1,preinstalled=app1/1",
        "cores=2,preinstalled=app1/1",
        &format!("cores=1,os={}", other_os()),
        &format!("cores=2,os={}", other_os()),
    ];
    let site = Sandbox::up(&Vec::from_iter(hosts.into_iter().flat_map(|h| ["--host-spec", h])));
    let (alice, root) = (site.alice(), site.root());
    for app in ["app1", "app2", "app3"] {
        let script = r#"<write to="${prefix}/bin/where" mode="755">uname -n</write>"#;
        let action = format!(r#"<action name="deploy">{script}</action>"#);
        root.write("/run/app.addl", format!(r#"<top name="{app}" version="1">{action}</top>"#));
        root.topcluster(&["apps", "add", "/run/app.addl"]).assert_code(0);
    }
    let placed = |status: &Value| summary(&status["nodes"], &["host", "kind", "obtained"]);
    let installs =
        |status: &Value| summary(&status["nodes"], &["installed"]).matches("app").count() / 2;

    let job1 = alice.submit(&Jsdl::sh("sleep 600").os(host_os()).app("app1").nodes(2));
    let status = job1.running();
    assert_eq!(placed(&status), "host1 physical null, host2 physical null");
    assert_eq!(installs(&status), 0);

    let job2 = alice.submit(&Jsdl::sh("sleep 600").os(other_os()).app("app2").host("host4"));
    let status = job2.running();
    assert_eq!((&*placed(&status), installs(&status)), ("host4 physical null", 1));

    let everywhere = r#"for node in $(cat "$TOPCLUSTER_HOSTFILE"); do
        "$TOPCLUSTER_RSH" "$node" where; done"#;
    let mixed = Jsdl::sh(everywhere).os(host_os()).app("app3").exact("TotalCPUCount", 3);
    for (obtained, installed) in [("cold", 3), ("paused", 0)] {
        let job = alice.submit(&mixed);
        let status = job.completed();
        let expected =
            format!("host2 physical null, host3 virtual {obtained}, host4 virtual {obtained}");
        assert_eq!((placed(&status), installs(&status)), (expected, installed));
        assert_eq!(job.output(), "host2\nsandbox-vm1\nsandbox-vm2\n");
        assert_eq!(status["inner_job"], Value::Null);
        await_pool(&site, "sandbox-vm1 paused, sandbox-vm2 paused");
    }
    job1.cancel();
    job2.cancel();
    site.assert_nothing_is_left();
    assert_eq!(
        root.sh("squeue --noheader --states=all").lines().count(),
        4,
        "one placeholder each"
    );
}

/// The program and MPICH lie in a shared home, since the image has neither.
#[test]
#[ignore = "long"]
fn mpich_runs_under_srun_on_registered_vms_and_under_mpiexec_on_a_mix_of_nodes() {
    let site = Sandbox::up(&["--host-spec", "", "--host-spec", &format!("os={}", other_os())]);
    let alice = site.alice();
    alice.install_mpi_program("integration-tests/tests/pool/ring.c");
    alice.sh("cp /usr/bin/mpiexec.hydra /usr/bin/hydra_pmi_proxy .
        mkdir lib; cp -n $(ldd ring hydra_pmi_proxy | grep -o '/[^ ]*' | grep -v '/libc\\.\\|/ld-') lib");
    let libraries = alice.sh("printf %s ~/lib");
    let variable =
        format!(r#"<posix:Environment name="LD_LIBRARY_PATH">{libraries}</posix:Environment>"#);
    // mpiexec waits for ever for a node on which it could not start.
    let under = |launcher: &str| {
        Jsdl::sh(&format!("cd; timeout 150 {launcher} ./ring")).posix(&variable).nodes(2)
    };

    let job = alice.submit(&under("srun --mpi=pmi2").in_registered_vm());
    // Slurm ranks its nodes in the order in which they registered.
    let rings = ["ring: sandbox-vm1 sandbox-vm2\n", "ring: sandbox-vm2 sandbox-vm1\n"];
    let ring = job.result();
    assert!(rings.contains(&ring.as_str()), "{ring}");
    assert!(job.status()["inner_job"].is_string());

    let job = alice.submit(&under("./mpiexec.hydra -n 2").os(host_os()));
    assert_eq!(job.result(), "ring: host1 sandbox-vm2\n");
    site.assert_nothing_is_left();
}
