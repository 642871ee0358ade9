//! `usage`, and the use of disks in both doctors.

use serde_json::json;
use topcluster_integration_tests::{Jsdl, Sandbox, other_os, wait_until};

#[test]
#[ignore = "long"]
fn usage_says_what_ran_where_and_what_the_pool_saved() {
    let site = Sandbox::up(&["--hosts", "1", "--set", "pool.warms_itself=false"]);
    site.add_example_app("greeter/1.0");
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    for _ in 0..2 {
        alice.submit(&Jsdl::sh("greeter").app("greeter").in_direct_vm()).completed();
    }
    bob.submit_script("#SBATCH --account=fluid\ntrue", &[]).completed();

    let rows = root.json(&["usage", "--by", "image,application"]);
    let pick = |row: usize| {
        ["image", "application", "jobs", "virtual_jobs", "vms", "pooled_vms"]
            .map(|key| rows[row][key].clone())
    };
    assert_eq!(json!(pick(0)), json!([null, null, 1, 0, 0, 0]), "{rows:#}");
    assert_eq!(json!(pick(1)), json!([other_os(), "greeter/1.0", 2, 2, 2, 1]), "{rows:#}");
    assert_eq!(rows[0]["physical_core_hours"], rows[0]["core_hours"]);
    assert_eq!(rows[1]["virtual_core_hours"], rows[1]["core_hours"]);
    assert_eq!(rows[0]["saved_seconds"], 0.0);
    assert_ne!(rows[1]["saved_seconds"], 0.0);

    let csv = bob.topcluster(&["usage"]).text();
    let released = "user,project,jobs,core_hours,virtual_core_hours,preparation_core_hours,";
    assert!(csv.starts_with(released) && csv.lines().count() == 2, "{csv}");
    assert!(csv.contains("\nbob,fluid,1,"), "{csv}");
    let table = root.topcluster(&["usage", "--by", "account,image", "--format", "table"]).text();
    assert!(
        table.starts_with("ACCOUNT  IMAGE") && table.contains("fluid    bare metal  1"),
        "{table}"
    );
    assert!(root.topcluster(&["usage", "--by", "host"]).refusal().contains("not by `host`"));
    println!("{table}\n{rows:#}");
}

#[test]
#[ignore = "long"]
fn libvirts_logs_go_with_their_vms_and_the_doctors_show_what_is_kept() {
    let site = Sandbox::up(&["--hosts", "1", "--set", "pool.warms_itself=false"]);
    site.add_example_app("greeter/1.0");
    let (alice, root) = (site.alice(), site.root());
    let logs = || root.sh("ls /var/log/libvirt/qemu");
    let job = alice
        .submit(&Jsdl::sh("cd; until [ -e go ]; do sleep 0.1; done").app("greeter").in_direct_vm());
    job.running();
    root.sh("cp /var/log/libvirt/qemu/sandbox-vm1.log /run; kill -9 $(cat /run/libvirt/qemu/sandbox-vm1.pid)");
    job.reach("its second attempt", |status| status["attempts"] == 2);
    alice.sh("touch go");
    job.completed();
    assert_eq!(logs(), "sandbox-vm2.log\n");
    root.sh("grep -q 'shutting down' /var/lib/topcluster-host/host1/failed/1.qemu");

    root.sh(
        "mv /run/sandbox-vm1.log /var/log/libvirt/qemu; echo other >/var/log/libvirt/qemu/web.log",
    );
    site.kill("host1-agent");
    site.revive("host1-agent");
    wait_until("the orphan's log to go", || logs() == "sandbox-vm2.log\nweb.log\n");
    site.await_master();

    let doctor = [
        "/usr/libexec/topcluster/topcluster-host",
        "--config",
        "/etc/topcluster/host1.toml",
        "--doctor",
    ];
    let report = root.on("host1").run(&doctor).stdout + &root.topcluster(&["doctor"]).stdout;
    let lines =
        Vec::from_iter(report.lines().filter_map(|line| line.strip_prefix("ok    storage: ")));
    println!("{}", lines.join("\n"));
    for (what, limit) in [
        ("pooled VMs", "of 8.0 GiB (pool.disk_mib)"),
        ("failed VMs' QEMU logs", "1 of at most 100, each for 7 days"),
        ("libvirt's logs", "1, each until its VM is gone"),
        ("records in the store", "for 90d after its end (jobs.keep)"),
        ("kept builds", "of 20.0 GiB (applications.builds_mib)"),
    ] {
        let shows = |line: &&str| {
            line.starts_with(what) && line.ends_with(limit) && !line.contains(": 0 KiB")
        };
        assert!(lines.iter().any(shows), "{what}: {report}");
    }
    assert_eq!(logs(), "sandbox-vm2.log\nweb.log\n");
}
