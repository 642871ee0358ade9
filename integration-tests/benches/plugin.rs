//! What the plug-in adds to a job's start and to each of its steps, beside Slurm without it.
//!
//! `TOPCLUSTER_SAMPLES` sets how often each side is timed. Sides take turns, so that a change in
//! the machine's load falls on all of them alike.
#![cfg(test)]

#[path = "start/stopwatch.rs"]
mod stopwatch;

use std::collections::BTreeMap;
use std::fs;

use stopwatch::{Stopwatch, as_alice, sh};
use topcluster_integration_tests::{Sandbox, host_os, other_os};
use topcluster_protocol::guest::AGENT_PATH;

const PLUGSTACK: &str = "/etc/slurm/plugstack.conf";
const STEPS: u32 = 10;

fn main() {
    Sandbox::bench_inside(&["--hosts", "1"], || {
        let samples = std::env::var("TOPCLUSTER_SAMPLES").map_or(21, |it| it.parse().unwrap());
        let (stopwatch, plugin) = (Stopwatch::new(), fs::read_to_string(PLUGSTACK).unwrap());
        let in_guest = AGENT_PATH.replace("topcluster-node", "busybox");
        let sides = [
            ("without the plug-in", "", "--comment=none".to_owned(), "/bin/busybox"),
            ("without our options", &plugin, "--comment=none".to_owned(), "/bin/busybox"),
            ("on bare metal", &plugin, format!("--os={}", host_os()), "/bin/busybox"),
            ("in a paused VM", &plugin, format!("--os={}", other_os()), &in_guest),
        ];
        let mut seconds = BTreeMap::<_, [Vec<f64>; 2]>::new();
        for round in 0..=samples {
            for (index, (_, plugstack, option, busybox)) in sides.iter().enumerate() {
                fs::write(PLUGSTACK, plugstack).unwrap();
                let times = sample(&stopwatch, option, busybox);
                // The first round boots the VM.
                for (all, time) in seconds.entry(index).or_default().iter_mut().zip(times) {
                    all.extend((round > 0).then_some(time));
                }
            }
        }
        let medians = Vec::from_iter(seconds.into_values().map(|both| both.map(median)));
        println!("| Job | Start (s) | Ratio | A step (ms) | More (ms) |\n|---|---|---|---|---|");
        for ((side, ..), [start, step]) in sides.iter().zip(&medians) {
            let (ratio, more) = (start / medians[0][0], (step - medians[0][1]) * 1000.0);
            println!("| {side} | {start:.3} | {ratio:.3} | {:.0} | {more:.0} |", step * 1000.0);
        }
    });
}

/// The time until the script starts, and the time of each of its steps after the first.
fn sample(stopwatch: &Stopwatch, option: &str, busybox: &str) -> [f64; 2] {
    let script = format!(
        "{}; srun true; date +%s.%N; for step in $(seq {STEPS}); do srun true; done; date +%s.%N",
        stopwatch.payload(busybox).join(" ")
    );
    let lap = stopwatch.start();
    let sbatch =
        as_alice(&["sbatch", option, "--mem=512", "--output=/home/alice/times", "--wrap", &script]);
    let payload = stopwatch.await_payload();
    let start = lap.stop();
    drop(payload);
    sbatch.wait_with_output().unwrap();
    // This waits for an empty queue.
    stopwatch.start();
    let times =
        Vec::from_iter(sh("cat /home/alice/times").lines().map(|it| it.parse::<f64>().unwrap()));
    [start.as_secs_f64(), (times[1] - times[0]) / f64::from(STEPS)]
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
