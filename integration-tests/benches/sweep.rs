//! 1,000 one-core members of `true`, as a sweep and as a Slurm job array on the same sandbox.

use std::time::Instant;

use topcluster_integration_tests::{Jsdl, Sandbox};

const MEMBERS: u64 = 1000;

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn main() {
    let site = Sandbox::up(&[]);
    let alice = site.alice();
    // A controller that has just started schedules nothing for some seconds.
    alice.submit(&Jsdl::command("true", &[])).completed();

    let sweep =
        seconds(|| drop(alice.submit(&Jsdl::command("true", &[]).swept(MEMBERS)).completed()));
    site.assert_nothing_is_left();
    let array = seconds(|| {
        alice.sh(&format!(
            "sbatch --array=1-{MEMBERS} --output=/dev/null --wrap true
            while [ -n \"$(squeue --noheader)\" ]; do sleep 0.5; done"
        ));
    });
    println!("sweep {sweep:.1} s, job array {array:.1} s: {:.1} times sooner", array / sweep);
}
