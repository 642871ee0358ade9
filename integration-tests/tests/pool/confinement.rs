use std::collections::BTreeSet;

use topcluster_integration_tests::{Job, Sandbox, wait_until};

use super::support::{await_pool, in_guest, now, set_budget, summary};

/// Runs until the file `go` appears in the owner's home.
const AWAIT_GO: &str = "until rm ~/go 2>/dev/null; do sleep 0.1; done";

/// The processors of the job's keeper, after checking that all of its VM keeps to them.
#[track_caller]
fn processors(site: &Sandbox, job: &Job, obtained: &str) -> String {
    assert_eq!(summary(&job.running()["nodes"], &["obtained"]), obtained);
    let masks = site
        .root()
        .sh("for pid in $(pgrep -f 'topcluster-node (kee[p]|shar[e])|qemu-syste[m]'); do
            grep -sh Cpus_allowed_list /proc/$pid/task/*/status || true; done");
    assert!(masks.lines().count() >= 4, "{masks}");
    assert_eq!(BTreeSet::from_iter(masks.lines()).len(), 1, "{masks}");
    masks.lines().next().unwrap().into()
}

#[test]
#[ignore = "long"]
fn a_vm_keeps_to_its_placeholders_cores_memory_and_time_and_its_use_is_shown() {
    let site = Sandbox::up(&["--hosts", "1", "--set", "jobs.max_requeues=0"]);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    root.sh("sed -i s,task/none,task/affinity, /etc/slurm/slurm.conf; kill $(cat /run/sandbox/host1-slurmd.pid)");
    wait_until("Slurm to bind jobs", || bob.sh("srun nproc || true") == "1\n");
    let finish = |job: &Job| {
        alice.sh("touch go");
        job.completed()["nodes"][0]["usage"].clone()
    };

    let fill = "{ fallocate -l 99G f; head -c 50M /dev/zero >g; } 2>/dev/null || true";
    let script = format!("tail /dev/zero || true; {fill}; seq 300000; {AWAIT_GO}");
    let job = alice.submit(&in_guest(&script));
    let first = processors(&site, &job, "cold");
    let held_mib = root.sh("squeue --noheader --format=%m");
    let greedy = finish(&job);
    let held_mib = held_mib.trim().trim_end_matches('M').parse().unwrap();
    assert!(
        (300..=held_mib).contains(&greedy["peak_memory_mib"].as_u64().unwrap()),
        "{greedy} of {held_mib}"
    );
    assert_eq!(greedy["oom_kills"], 1);
    let status = alice.topcluster(&["status", &job.id]).text();
    assert!(status.contains("1 out-of-memory kill; its disk filled up"), "{status}");
    assert!(job.output() == alice.sh("seq 300000"), "a full disk loses no output");

    let neighbour = bob.sh("sbatch --parsable --wrap 'sleep 600'");
    let began = now();
    let job = alice.submit(&in_guest(&format!("{AWAIT_GO}; date +%s.%N")));
    assert_ne!(processors(&site, &job, "paused"), first);
    let placeholder = job.status()["placeholder"].as_str().unwrap().to_owned();
    root.sh(&format!("scontrol suspend {placeholder}"));
    wait_until("the VM to pause", || root.sh("virsh domstate sandbox-vm1").trim() == "paused");
    alice.sh("touch go");
    let resumed = now();
    root.sh(&format!("scontrol resume {placeholder}"));
    assert!(
        (resumed..now() + 600.0).contains(&job.result().trim().parse().unwrap()),
        "its clock is set"
    );
    let modest = &job.status()["nodes"][0]["usage"];
    assert!((0.01..now() - began).contains(&modest["cpu_seconds"].as_f64().unwrap()), "{modest}");
    assert_eq!((&modest["oom_kills"], &modest["disk_filled"]), (&0.into(), &false.into()));

    bob.sh(&format!("scancel {neighbour}"));
    set_budget(&site, "paused_memory_mib", "0");
    await_pool(&site, "sandbox-vm1 saved");
    site.assert_nothing_is_left();
    let job = alice.submit(&in_guest(AWAIT_GO));
    assert_eq!(processors(&site, &job, "saved"), first);

    // However late the host agent is, the next job does not meet the VM.
    let next = bob.sh("sbatch --parsable --exclusive --output=next --wrap 'pgrep -c qemu-system'");
    site.kill("host1-agent");
    alice.sh("scancel --user=alice");
    let waiting = format!(
        "squeue --noheader --sort=i --format=%T,%r --states=all --jobs={},{next}",
        job.status()["placeholder"].as_str().unwrap()
    );
    wait_until("Slurm to wait for the keeper", || {
        root.sh(&waiting) == "COMPLETING,None\nPENDING,Resources\n"
    });
    site.revive("host1-agent");
    wait_until("the next job", || !bob.sh("cat next || true").is_empty());
    assert_eq!(bob.sh("cat next"), "0\n");
    assert_eq!(job.ended()["state"], "cancelled");
    site.assert_nothing_is_left();
}
