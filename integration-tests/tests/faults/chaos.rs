//! Jobs under a seeded mix of faults. `TOPCLUSTER_CHAOS=JOBS:SEED` makes it longer.

use std::time::Duration;

use serde_json::Value;
use topcluster_integration_tests::{Jsdl, Sandbox, wait_until};

const SHORT_RUN: usize = 16;
const OPEN_AT_ONCE: usize = 8;
const JOBS_PER_FAULT: usize = 2;

/// Holds a lock in its owner's home while it lives, so a second live attempt leaves a mark.
fn job(number: usize, dice: &mut fastrand::Rng) -> Jsdl {
    let seconds = dice.f32() * 3.0;
    let job = Jsdl::sh(&format!(
        "cd; exec 9>>lock.{number}; flock -n 9 || touch twice; sleep {seconds:.1}; echo {number}"
    ));
    match dice.u8(..12) {
        0 | 1 => job.in_direct_vm(),
        2 => job.in_registered_vm(),
        3 => job.nodes(2),
        _ => job,
    }
}

fn disturb(site: &Sandbox, dice: &mut fastrand::Rng) {
    let (root, host) = (site.root(), format!("host{}", dice.u8(1..=2)));
    let outage = Duration::from_millis(dice.u64(..1500));
    let interrupt = |daemon: &str| {
        wait_until(daemon, || {
            root.run(&["sh", "-c", &format!("kill -0 $(cat /run/sandbox/{daemon}.pid)")]).code
                == Some(0)
        });
        site.kill(daemon);
        std::thread::sleep(outage);
        site.revive(daemon);
    };
    // There may be no victim, or it may just have gone.
    let strike = |script: &str| drop(root.run(&["sh", "-c", script]));
    match dice.u8(..9) {
        0 | 1 => interrupt("master"),
        2 => interrupt(&format!("{host}-agent")),
        3 => interrupt("libvirtd"),
        4 => interrupt("slurmctld"),
        5 => strike(&format!(
            "ip link set {host} down; sleep {}; ip link set {host} up",
            outage.as_secs_f32()
        )),
        6 => strike("kill -9 $(cat $(ls /run/libvirt/qemu/sandbox-*.pid | head -n 1) /dev/null)"),
        7 => strike(&format!(
            "scontrol update NodeName={host} State=DOWN Reason=chaos; scontrol update NodeName={host} State=RESUME"
        )),
        _ => strike("find /var/lib/topcluster-host -name memory -exec truncate --size 1M {} +"),
    }
    site.await_master();
}

#[test]
#[ignore = "long"]
fn under_a_mix_of_faults_no_job_is_lost_none_is_alive_twice_and_nothing_leaks() {
    let chosen = std::env::var("TOPCLUSTER_CHAOS").unwrap_or(format!("{SHORT_RUN}:1"));
    let (count, seed) = chosen.split_once(':').unwrap();
    let (count, dice): (usize, _) =
        (count.parse().unwrap(), &mut fastrand::Rng::with_seed(seed.parse().unwrap()));
    let options = "--realistic --hosts 2 --set jobs.max_requeues=100 --set jobs.lease=20s \
        --set pool.paused_memory_mib=700";
    let site = Sandbox::up(&Vec::from_iter(options.split(' ')));
    let (alice, root) = (site.alice(), site.root());
    let open = || {
        // Sooner or later a long run sets a host aside, and it would then wait out the probation.
        for host in ["host1", "host2"].iter().filter(|_| count > SHORT_RUN) {
            root.json(&["nodes", "resume", host]);
        }
        let jobs = alice.json(&["jobs"]);
        let has_ended = |job: &&Value| {
            ["completed", "failed", "cancelled"].iter().any(|it| job["state"] == *it)
        };
        jobs.as_array().unwrap().iter().filter(|job| !has_ended(job)).count()
    };
    let mut jobs = Vec::new();
    for number in 0..count {
        wait_until("a job to end", || open() < OPEN_AT_ONCE);
        jobs.push(alice.submit(&job(number, dice)));
        if number % JOBS_PER_FAULT == 1 {
            disturb(&site, dice);
        }
    }
    wait_until("the last jobs to end", || open() == 0);

    let mut attempts = 0;
    for (number, job) in jobs.iter().enumerate() {
        attempts += job.completed()["attempts"].as_u64().unwrap();
        assert_eq!(job.output(), format!("{number}\n"));
    }
    alice.sh("test ! -e twice");
    wait_until("the sweep of node records that a killed slurmctld brought back", || {
        root.sh("sinfo --noheader --Node --partition virtual").is_empty()
    });
    site.assert_nothing_is_left();
    wait_until("a disk and a domain for each pooled VM, and no other", || {
        let pool = root.json(&["cache"]);
        let pool = pool.as_array().unwrap();
        let paused = pool.iter().filter(|vm| vm["state"] == "paused").count();
        let found = "echo $(virsh list --all --name | grep -c .) $(find /var/lib/topcluster-host/*/vms -mindepth 1 -maxdepth 1 | wc -l)";
        root.sh(found) == format!("{paused} {}\n", pool.len())
    });
    println!(
        "{count} jobs completed in {attempts} attempts under {} faults",
        count / JOBS_PER_FAULT
    );
}
