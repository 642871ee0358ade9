//! Generated networks, which the benchmark shares.

use fastrand::Rng;

pub(crate) type Sample = (usize, usize, f64);

/// As on Grid'5000: under 1 ms within a site, and about 11 ms between.
pub(crate) fn latency(random: &mut Rng, same_site: bool) -> f64 {
    if same_site { 0.05 + 0.9 * random.f64() } else { 9.0 + 4.0 * random.f64() }
}

/// Racks of 50 hosts, each of which has measured 12 in its rack and 4 anywhere.
pub(crate) fn sparse_racks(hosts: usize, random: &mut Rng) -> Vec<Sample> {
    let sample = |index: usize| {
        let (from, is_near) = (index / 16, index % 16 < 12);
        let to = if is_near { from / 50 * 50 + random.usize(..50) } else { random.usize(..hosts) };
        (from, to, latency(random, from / 50 == to / 50))
    };
    (0..hosts * 16).map(sample).collect()
}
