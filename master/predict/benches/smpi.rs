//! Predictions beside SimGrid's SMPI: how far apart they are, and how long each takes to make.
//!
//! `cargo bench -p topcluster-predict --bench smpi [-- MODEL]`
#![allow(clippy::panic, clippy::unwrap_used, reason = "a failure fails the benchmark")]

#[path = "../tests/predict/examples.rs"]
mod examples;
#[path = "../tests/predict/simgrid.rs"]
mod simgrid;

use std::time::Instant;

use examples::{Example, number_after};
use topcluster_predict::{Options, Share, simulate};

const EXAMPLES: [Example; 5] = [
    Example::new("wavefront", 64, 20),
    Example::new("stencil", 2048, 1000),
    Example::new("all-to-all", 2048, 40),
    Example::new("master-worker", 10_000_000, 10_000),
    // From 32 ranks on, the master's link is the bottleneck.
    Example::new("master-worker", 1_000_000, 10_000),
];
/// Ranks, and how many of them share a host.
const LAYOUTS: [(u32, u32); 11] =
    [(2, 1), (3, 1), (4, 1), (8, 1), (12, 1), (16, 1), (16, 2), (32, 1), (48, 4), (64, 1), (64, 4)];

/// The predicted seconds, and those that it took to read the model and simulate it.
fn predict(example: Example, shares: &[Share], every_turn: bool) -> (f64, f64) {
    let (site, options) = (simgrid::site(), Options { every_turn, ..Options::default() });
    let start = Instant::now();
    let seconds = simulate(&example.model(), &site, shares, options).unwrap().seconds;
    (seconds, start.elapsed().as_secs_f64())
}

/// Contention can be chaotic. This tells a disagreement from noise in SMPI's own answer.
fn show_sensitivity(example: Example, shares: &[Share]) {
    let finer = simgrid::Program::build(example).run(shares, &["surf/precision:1e-12"]);
    println!("  with a finer clock: SMPI {:.4} s", number_after("\nseconds ", &finer));
    for n in [example.n - example.n / 1000, example.n + example.n / 1000] {
        let example = Example { n, ..example };
        let theirs = number_after("\nseconds ", &simgrid::Program::build(example).run(shares, &[]));
        println!(
            "  with n = {n}: SMPI {theirs:.4} s, ours {:.4} s",
            predict(example, shares, false).0
        );
    }
}

fn main() {
    let wanted = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    println!(
        "model          ranks/host    SMPI s    ours s   error  SMPI took  our share  unskipped"
    );
    let (mut worst_error, mut worst_share) = (0.0_f64, 0.0_f64);
    for example in EXAMPLES {
        if wanted.as_ref().is_some_and(|name| name != example.name) {
            continue;
        }
        let program = simgrid::Program::build(example);
        for (ranks, per_host) in LAYOUTS {
            let shares = simgrid::shares(ranks, per_host);
            let output = program.run(&shares, &[]);
            let theirs = number_after("\nseconds ", &output);
            // SMPI's own figure, which leaves out its start and its reading of the platform.
            let they_took = number_after("The simulation took ", &output);
            let (ours, took) = predict(example, &shares, false);
            let unskipped = predict(example, &shares, true).1 / they_took * 100.0;
            let (error, share) = ((ours / theirs - 1.0) * 100.0, took / they_took * 100.0);
            println!(
                "{:14} {ranks:5}/{per_host:<4} {theirs:9.4} {ours:9.4} {error:+6.2}% \
                 {they_took:8.3} s {share:9.2}% {unskipped:9.2}%",
                example.name
            );
            if error.abs() > 5.0 {
                show_sensitivity(example, &shares);
            }
            (worst_error, worst_share) = (worst_error.max(error.abs()), worst_share.max(share));
        }
    }
    println!("Largest error {worst_error:.2}% (target 5%)");
    println!("Largest share of SMPI's time {worst_share:.2}% (target 10%)");
}
