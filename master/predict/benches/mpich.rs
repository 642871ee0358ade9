//! Predictions beside real runs under MPICH, on problem sizes that calibration has not seen.
//!
//! `cargo bench -p topcluster-predict --bench mpich`, with two idle cores.
#![allow(clippy::panic, clippy::unwrap_used, reason = "a failure fails the benchmark")]

#[path = "../tests/predict/examples.rs"]
mod examples;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use examples::{Example, number_after};
use topcluster_predict::{Network, Options, Run, Share, calibrate, simulate};

/// Each with its repetitions, the sizes to calibrate on, and those to predict. One of the latter
/// lies beyond the former.
const CASES: [(&str, u32, [u32; 2], [u32; 3]); 4] = [
    ("wavefront", 10, [48, 72], [56, 64, 88]),
    ("stencil", 40, [1500, 2500], [1800, 2200, 3000]),
    ("all-to-all", 10, [700, 1300], [900, 1100, 1600]),
    ("master-worker", 200, [150_000, 450_000], [250_000, 350_000, 700_000]),
];
const TRIALS: usize = 3;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

fn measure(example: Example, processes: u32, directory: &Path) -> Run {
    let trial = |_| {
        let mut launcher = Command::new("mpiexec.mpich");
        launcher.args(["-bind-to", "core", "-n", &processes.to_string()]);
        number_after("\nseconds ", &example.run(&mut launcher, directory))
    };
    let seconds = median((0..TRIALS).map(trial).collect());
    Run { parameters: example.parameters(), shares: vec![Share { host: 0, processes }], seconds }
}

fn main() {
    let site = Network::read(br#"hosts = [{ name = "here", cpus = 2 }]"#).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let mut errors = Vec::new();
    println!("model                n  ranks  measured s  predicted s   error");
    for (name, repetitions, known, unseen) in CASES {
        let example = |n| Example::new(name, n, repetitions);
        example(1).compile(&mut Command::new("mpicc.mpich"), directory.path());
        let runs_of = |n| [1, 2].map(|processes| measure(example(n), processes, directory.path()));
        let runs = known.map(runs_of).concat();
        let fit = calibrate(&example(known[0]).model(), &site, &runs, Duration::from_secs(60));
        let mut model = fit.unwrap().model;
        for n in unseen {
            model.set("n", n.into()).unwrap();
            for Run { shares, seconds, .. } in runs_of(n) {
                let predicted =
                    simulate(&model, &site, &shares, Options::default()).unwrap().seconds;
                let (ranks, error) = (shares[0].processes, (predicted / seconds - 1.0) * 100.0);
                println!("{name:14} {n:7} {ranks:6} {seconds:11.3} {predicted:12.3} {error:+6.1}%");
                errors.push(error.abs());
            }
        }
    }
    let largest = errors.iter().copied().fold(0.0, f64::max);
    println!("Median error {:.1}% (target 10%), largest {largest:.1}%", median(errors));
}
