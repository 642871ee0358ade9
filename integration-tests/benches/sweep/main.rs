//! One-core members of `true` as a sweep, beside HyperQueue and beside a Slurm job array, on one sandbox.
//! Arguments choose among the sections `hyperqueue` and `slurm`.
#![cfg(test)]

use std::time::Instant;

use topcluster_integration_tests::{Jsdl, Sandbox, conda_environment, wants_section};

const MEMBERS: u64 = 10_000;
/// Slurm starts only a few members a second.
const MEMBERS_IN_SLURM: u64 = 1000;
const HYPERQUEUE: &str = "/var/cache/topcluster/conda/hyperqueue";
const DISCARD: &str = "<posix:Output>/dev/null</posix:Output><posix:Error>/dev/null</posix:Error>";

fn main() {
    let site = Sandbox::up(&[]);
    // A controller that has just started schedules nothing for some seconds.
    site.alice().submit(&Jsdl::command("true", &[])).completed();
    if wants_section("hyperqueue") {
        beside_hyperqueue(&site);
    }
    if wants_section("slurm") {
        beside_slurm(&site);
    }
}

/// The seconds from the submission to the end, and those of them before the first member started.
fn sweep(site: &Sandbox, job: Jsdl, members: u64) -> (f64, f64) {
    let start = Instant::now();
    let status = site.alice().submit(&job.swept(members)).completed();
    let seconds = start.elapsed().as_secs_f64();
    assert_eq!(status["sweep"]["completed"], members);
    site.assert_nothing_is_left();
    (seconds, status["seconds"]["queued"].as_f64().unwrap())
}

fn beside_hyperqueue(site: &Sandbox) {
    conda_environment("hyperqueue", HYPERQUEUE, "python=3.12 pip", "hyperqueue==0.27.0");
    let alice = site.alice();
    alice.write("/home/alice/tasks.py", include_str!("tasks.py"));
    let cores = alice.sh("sinfo --noheader --Node --partition batch --format %c | xargs");
    for (output, elements) in [("kept", ""), ("discarded", DISCARD)] {
        let (ours, wait) = sweep(site, Jsdl::command("true", &[]).posix(elements), MEMBERS);
        let printed =
            alice.sh(&format!("{HYPERQUEUE}/bin/python ~/tasks.py {MEMBERS} {output} {cores}"));
        // Its server and workers print before that.
        let theirs: f64 = printed.lines().last().unwrap().parse().unwrap();
        println!(
            "output {output}: sweep {ours:.1} s, of which {wait:.1} s in the queue, HyperQueue \
             {theirs:.1} s: {:.2} times sooner",
            theirs / ours
        );
    }
}

fn beside_slurm(site: &Sandbox) {
    let (sweep, _) = sweep(site, Jsdl::command("true", &[]), MEMBERS_IN_SLURM);
    let start = Instant::now();
    site.alice().sh(&format!(
        "sbatch --array=1-{MEMBERS_IN_SLURM} --output=/dev/null --wrap true
        while [ -n \"$(squeue --noheader)\" ]; do sleep 0.5; done"
    ));
    let array = start.elapsed().as_secs_f64();
    println!("sweep {sweep:.1} s, job array {array:.1} s: {:.1} times sooner", array / sweep);
}
