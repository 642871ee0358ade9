use std::time::Duration;

use topcluster_predict::{Error, Model, Network, Options, Share, simulate};

pub(crate) const AMPLE: Duration = Duration::from_secs(600);

/// A message between hosts takes a millisecond, and a second for each megabyte.
pub(crate) const ROUND_NUMBERS: &str = r#"
clusters = [{ name = "switch", latency_ms = 1, bandwidth_mbit = 8 }]
hosts = [{ name = "node", count = 64, cpus = 2 }]
network.header_bytes = 0
"#;

/// The body begins on line 1.
pub(crate) fn read(body: &str) -> Result<Model, Error> {
    Model::read(format!("<metapl>{body}</metapl>").as_bytes())
}

#[track_caller]
pub(crate) fn model(body: &str) -> Model {
    read(body).unwrap()
}

#[track_caller]
pub(crate) fn site(text: &str) -> Network {
    Network::read(text.as_bytes()).unwrap()
}

/// So many processes on each of the first hosts.
pub(crate) fn shares(counts: &[u32]) -> Vec<Share> {
    let used = counts.iter().enumerate().filter(|(_, count)| **count > 0);
    used.map(|(host, count)| Share { host, processes: *count }).collect()
}

#[track_caller]
pub(crate) fn seconds_on(model: &Model, site: &Network, counts: &[u32]) -> f64 {
    simulate(model, site, &shares(counts), Options::default()).unwrap().seconds
}

/// With each rank on a host of its own.
#[track_caller]
pub(crate) fn seconds(body: &str, ranks: usize) -> f64 {
    seconds_on(&model(body), &site(ROUND_NUMBERS), &vec![1; ranks])
}

/// As `line: message`, whether reading or simulating finds the fault.
#[track_caller]
pub(crate) fn fault(body: &str, ranks: usize) -> String {
    let (site, shares) = (site(ROUND_NUMBERS), shares(&vec![1; ranks]));
    placed(read(body).and_then(|model| simulate(&model, &site, &shares, Options::default())))
}

#[track_caller]
pub(crate) fn placed<T>(result: Result<T, Error>) -> String {
    let error = result.err().expect("it was accepted");
    format!("{}: {error}", error.line)
}

#[track_caller]
pub(crate) fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance * expected, "{found}, not {expected}");
}

#[track_caller]
pub(crate) fn assert_exact(found: f64, expected: f64) {
    assert_near(found, expected, 1e-6);
}
