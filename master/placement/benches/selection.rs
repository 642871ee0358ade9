//! Selection against scikit-learn, and how its cost grows with a sparsely measured site.
//! `$PYTHON` must have scikit-learn, and `$TOPCLUSTER_CORPUS` the PlanetLab matrix.
#![allow(clippy::expect_used, reason = "a failure fails the benchmark")]

#[path = "../tests/placement/networks.rs"]
mod networks;

use std::hint::black_box;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use fastrand::Rng;
use nalgebra::DMatrix;
use networks::Sample;
use topcluster_placement::{Latencies, Network, Request, Threshold, Topology, select};

const RUNS: usize = 15;

/// Times only the clustering, and with whichever number of threads suits it better.
const SCIKIT_LEARN: &str = "
import sys, timeit, numpy, threadpoolctl
from sklearn.cluster import SpectralClustering
affinity = numpy.loadtxt(sys.stdin)
model = SpectralClustering(4, affinity='precomputed', random_state=0)
times = []
for threads in (None, 1):
    with threadpoolctl.threadpool_limits(threads):
        times += timeit.repeat(lambda: model.fit(affinity), number=1, repeat=int(sys.argv[1]))
print(1000 * min(times))
";

fn best_ms<T>(work: impl Fn() -> T) -> f64 {
    let once = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed().as_secs_f64() * 1000.0
    };
    (0..RUNS).map(once).fold(f64::INFINITY, f64::min)
}

/// Includes building the matrix from the samples.
fn selection_ms(nodes: usize, samples: &[Sample]) -> f64 {
    let latencies = || Latencies::new(nodes, samples.iter().copied());
    best_ms(|| select(&latencies(), &Request::new(16)).expect("16 nodes"))
}

fn scikit_learn_ms(latencies: &Latencies) -> f64 {
    let (nodes, worst) = (0..latencies.nodes(), latencies.worst());
    let affinity = |a, b| (1.0 - latencies.between(a, b).unwrap_or(worst) / worst).to_string();
    let row = |a| Vec::from_iter(nodes.clone().map(|b| affinity(a, b))).join(" ");
    let matrix = Vec::from_iter(nodes.clone().map(row)).join("\n");
    let mut python = Command::new(std::env::var("PYTHON").unwrap_or("python3".into()));
    python
        .args(["-c", SCIKIT_LEARN, &RUNS.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut python = python.spawn().expect("$PYTHON runs");
    let sent = python.stdin.take().map(|mut input| input.write_all(matrix.as_bytes()));
    let output = python.wait_with_output().expect("$PYTHON ends").stdout;
    let time = sent.and_then(|_| String::from_utf8_lossy(&output).trim().parse().ok());
    time.expect("$PYTHON has scikit-learn")
}

/// What finding all eigenvectors with nalgebra would cost, in place of the few that are needed.
fn full_decomposition_ms(latencies: &Latencies) -> f64 {
    let (nodes, worst) = (latencies.nodes(), latencies.worst());
    let affinity = |a, b| 1.0 - latencies.between(a, b).unwrap_or(worst) / worst;
    let weights = DMatrix::from_fn(nodes, nodes, affinity);
    let laplacian = DMatrix::from_diagonal(&weights.column_sum()) - weights;
    best_ms(|| laplacian.clone().symmetric_eigen())
}

fn main() {
    let corpus = std::env::var("TOPCLUSTER_CORPUS").expect("$TOPCLUSTER_CORPUS is set");
    let text = std::fs::read_to_string(format!("{corpus}/latency/PlanetLabData_1"));
    let latencies = Network::read(&text.expect("the matrix is there")).expect("a matrix").latencies;
    let ours = selection_ms(latencies.nodes(), &Vec::from_iter(latencies.pairs()));
    let theirs = scikit_learn_ms(&latencies);
    println!("16 of 490: {ours:.1} ms, scikit-learn {theirs:.1} ms: ratio {:.2}", ours / theirs);
    let full = full_decomposition_ms(&latencies);
    println!("nalgebra's full decomposition {full:.1} ms: ratio {:.2}", ours / full);

    let [small, large] = [1000, 10_000].map(|hosts| {
        let samples = networks::sparse_racks(hosts, &mut Rng::with_seed(0));
        let latencies = || Latencies::new(hosts, samples.iter().copied());
        let grouping = best_ms(|| Topology::new(latencies(), Vec::new(), Threshold::Gap, None));
        [grouping, selection_ms(hosts, &samples)]
    });
    for (work, (small, large)) in ["grouping", "16 chosen"].iter().zip(small.iter().zip(large)) {
        let ratio = large / small;
        println!("{work}: 1,000 hosts {small:.1} ms, 10,000 hosts {large:.1} ms: ratio {ratio:.1}");
    }
}
