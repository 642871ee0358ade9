use topcluster_integration_tests::{Sandbox, wait_until};

use super::support::{await_pool, in_guest, summary};

#[test]
fn a_vm_that_does_not_boot_in_time_is_rebooted_a_bounded_number_of_times() {
    let limits = ["vms.boot_timeout=200ms", "vms.max_reboots=2", "jobs.max_requeues=0"];
    let options = limits.into_iter().flat_map(|limit| ["--set", limit]);
    let site = Sandbox::up(&Vec::from_iter(options.chain(["--hosts", "1"])));
    let status = site.alice().submit(&in_guest("true")).ended();
    assert_eq!(status["state"], "failed");
    assert!(status["detail"].as_str().unwrap().contains("did not answer in time"), "{status:#}");
    assert_eq!(summary(&status["nodes"], &["name"]), "sandbox-vm3");
    assert_eq!(status["attempts"], 1);
    await_pool(&site, "");
    site.assert_nothing_is_left();
}

/// Each node is asked to resolve the other's name, and to connect to it at that address.
const GREET_EACH_OTHER: &str = r#"
    here=$(uname -n) there=$(getent hosts "$(tail -n 1 "$TOPCLUSTER_HOSTFILE")" | tr -s ' ' | cut -d ' ' -f 2)
    nc=/run/topcluster/bin/busybox\ nc
    $nc -l -p 7000 -e /bin/uname -n &
    "$TOPCLUSTER_RSH" "$there" "until $nc $here 7000; do sleep 0.1; done; uname -n"
    exec sleep 600"#;

#[test]
#[ignore = "long"]
fn a_lost_heartbeat_destroys_the_jobs_vms_and_puts_it_at_the_head_of_the_queue() {
    let options = ["--set", "vms.heartbeat_grace=8s", "--set", "scheduler.requeue_at_head=true"];
    let site = Sandbox::up(&options);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    let job = alice.submit(&in_guest(GREET_EACH_OTHER).nodes(2));
    let nodes = summary(&job.running()["nodes"], &["name", "host"]);
    assert_eq!(nodes, "sandbox-vm1 host1, sandbox-vm2 host2");
    job.await_output("sandbox-vm1\nsandbox-vm2\n");

    // With the partition down, nothing takes the cores before the job is back in the queue.
    root.sh("scontrol update PartitionName=batch State=DOWN");
    let earlier = bob.sh("sbatch --parsable --nodes=2 --exclusive --wrap 'sleep 600'");
    root.sh("virsh suspend sandbox-vm2");
    job.reach("its second placeholder", |status| {
        status["attempts"] == 2 && status["placeholder"].is_string()
    });
    await_pool(&site, "");
    assert!(job.explanation().contains("its VM on host2 was lost: its heartbeat stopped"));

    root.sh("scontrol update PartitionName=batch State=UP");
    let running = || root.sh("squeue --noheader --states=running --format=%u");
    wait_until("a job to start", || !running().is_empty());
    assert_eq!(running(), "alice\n");
    bob.sh(&format!("scancel {earlier}"));
    job.cancel();
    site.assert_nothing_is_left();
}
