//! What the plug-in adds to a job's start and to each of its steps, beside Slurm without it.
//!
//! `TOPCLUSTER_SAMPLES` sets how often each side is timed. Sides take turns, so that a change in
//! the machine's load falls on all of them alike.
#![cfg(test)]

#[path = "start/batch.rs"]
mod batch;
#[path = "start/stopwatch.rs"]
mod stopwatch;

use std::fs;
use std::time::Duration;

use batch::{sbatch, time_to_start};
use stopwatch::{Stopwatch, sh};
use topcluster_integration_tests::{Sandbox, host_os, median, other_os};
use topcluster_protocol::guest::BUSYBOX_PATH;

const PLUGSTACK: &str = "/etc/slurm/plugstack.conf";
const STEPS: u32 = 10;

fn main() {
    Sandbox::bench_inside(&["--hosts", "1"], || {
        let samples = std::env::var("TOPCLUSTER_SAMPLES").map_or(21, |it| it.parse().unwrap());
        let (stopwatch, plugin) = (Stopwatch::new(), fs::read_to_string(PLUGSTACK).unwrap());
        let sides = [
            ("without the plug-in", "", "--comment=none".to_owned(), "/bin/busybox"),
            ("without our options", &plugin, "--comment=none".to_owned(), "/bin/busybox"),
            ("on bare metal", &plugin, format!("--os={}", host_os()), "/bin/busybox"),
            ("in a paused VM", &plugin, format!("--os={}", other_os()), BUSYBOX_PATH),
        ];
        let medians = |measure: &dyn Fn(&str, &str) -> Duration| {
            let mut seconds = sides.each_ref().map(|_| Vec::new());
            for round in 0..=samples {
                for ((_, plugstack, option, busybox), all) in sides.iter().zip(&mut seconds) {
                    fs::write(PLUGSTACK, plugstack).unwrap();
                    let time = measure(option, busybox).as_secs_f64();
                    // The first round warms up, and boots the VM.
                    all.extend((round > 0).then_some(time));
                }
            }
            seconds.map(median)
        };
        let starts = medians(&|option, busybox| time_to_start(&stopwatch, option, busybox));
        let steps = medians(&|option, _| step(&stopwatch, option));
        println!("| Job | Start (s) | Ratio | A step (ms) | More (ms) |\n|---|---|---|---|---|");
        for (((side, ..), start), step) in sides.iter().zip(starts).zip(steps) {
            let (ratio, more) = (start / starts[0], (step - steps[0]) * 1000.0);
            println!("| {side} | {start:.3} | {ratio:.3} | {:.0} | {more:.0} |", step * 1000.0);
        }
    });
}

/// The mean time of a job's steps after the first.
fn step(stopwatch: &Stopwatch, option: &str) -> Duration {
    let script = format!(
        "srun true; date +%s%N; for step in $(seq {STEPS}); do srun true; done; date +%s%N"
    );
    // Each of these waits for an empty queue.
    stopwatch.start();
    sbatch(option, &script).wait_with_output().unwrap();
    stopwatch.start();
    let output = sh("cat /home/alice/out");
    let times = Vec::from_iter(output.lines().map(|it| Duration::from_nanos(it.parse().unwrap())));
    (times[1] - times[0]) / STEPS
}
