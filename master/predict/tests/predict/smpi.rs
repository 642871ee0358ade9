//! The examples, against their programs under an independent simulator.

use topcluster_predict::{Options, simulate};

use crate::examples::{Example, number_after};
use crate::simgrid::{Program, shares, site};

fn agrees_with_smpi(example: Example) {
    let program = Program::build(example);
    for (ranks, per_host) in [(2, 1), (7, 1), (12, 4), (64, 1)] {
        let shares = shares(ranks, per_host);
        let theirs = number_after("\nseconds ", &program.run(&shares, &[]));
        let ours =
            simulate(&example.model(), &site(), &shares, Options::default()).unwrap().seconds;
        assert!((ours / theirs - 1.0).abs() < 0.05, "{ranks} ranks: {ours} s, not {theirs} s");
    }
}

#[test]
fn the_wavefront_agrees_with_smpi() {
    agrees_with_smpi(Example::new("wavefront", 33, 2));
}

#[test]
fn the_stencil_agrees_with_smpi() {
    agrees_with_smpi(Example::new("stencil", 1024, 40));
}

#[test]
fn the_all_to_all_agrees_with_smpi() {
    agrees_with_smpi(Example::new("all-to-all", 1024, 2));
}

#[test]
fn the_master_worker_agrees_with_smpi() {
    agrees_with_smpi(Example::new("master-worker", 500_000, 1000));
}
