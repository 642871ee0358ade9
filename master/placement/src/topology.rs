//! A site as its hosts have measured it, with estimates for the pairs that they have not.
//! Latencies are round trips in milliseconds.

use rustc_hash::FxHashMap;

use crate::grouping::{Group, Grouping};
use crate::latencies::{Latencies, mean};
use crate::select::{Request, select};
use crate::threshold::Threshold;

/// Below this, a round trip tells more of the two kernels than of the network between them.
const RESOLUTION: f64 = 0.1;
/// Equal processors differ by up to this factor in a short benchmark.
const BENCHMARK_NOISE: f64 = 1.1;
/// The mean latency of a larger set is estimated from this many of its nodes.
const SAMPLED_NODES: usize = 32;
/// How many candidates a choice looks at, unless it needs more.
const CANDIDATES: usize = 64;
/// A larger choice is made by computing power alone, since it fills whole groups anyway.
const MAX_SEARCHED: usize = 128;

#[derive(Debug, Default)]
pub struct Topology {
    latencies: Latencies,
    grouping: Grouping,
    /// The mean measured latency between two groups, lower index first, or within one group.
    means: FxHashMap<(usize, usize), f64>,
    tightest: f64,
    benchmarks: Vec<Option<f64>>,
    best_benchmark: f64,
}

impl Topology {
    /// `benchmarks` has each node's time for the same work, if it is known.
    pub fn new(
        latencies: Latencies,
        benchmarks: Vec<Option<f64>>,
        threshold: Threshold,
        group_threshold: Option<f64>,
    ) -> Self {
        let threshold = match threshold {
            Threshold::Gap => {
                Threshold::Fixed(threshold.resolve(&latencies).0.max(2.0 * RESOLUTION))
            }
            given => given,
        };
        let grouping = Grouping::new(&latencies, threshold, group_threshold);
        let mut sums: FxHashMap<_, (f64, f64)> = FxHashMap::default();
        for (a, b, latency) in latencies.pairs() {
            let sum = sums.entry(ordered(grouping.group_of[a], grouping.group_of[b])).or_default();
            *sum = (sum.0 + latency, sum.1 + 1.0);
        }
        let means: FxHashMap<_, _> =
            sums.into_iter().map(|(groups, (sum, pairs))| (groups, sum / pairs)).collect();
        let tightest = means.values().copied().fold(latencies.worst(), f64::min).max(RESOLUTION);
        let best_benchmark = benchmarks.iter().flatten().copied().fold(f64::INFINITY, f64::min);
        Self { latencies, grouping, means, tightest, benchmarks, best_benchmark }
    }

    pub fn latencies(&self) -> &Latencies {
        &self.latencies
    }

    pub fn grouping(&self) -> &Grouping {
        &self.grouping
    }

    pub fn group_of(&self, node: usize) -> Option<&Group> {
        self.grouping.group_of.get(node).map(|&group| &self.grouping.groups[group])
    }

    /// The measured latency, or else the mean of the measured pairs between the same groups.
    pub fn latency(&self, a: usize, b: usize) -> Option<f64> {
        let group = |node| self.grouping.group_of.get(node).copied();
        let estimate = || self.means.get(&ordered(group(a)?, group(b)?)).copied();
        self.latencies.between(a, b).or_else(estimate)
    }

    /// A pair without even an estimate counts as the worst that was measured.
    pub fn mean_latency(&self, nodes: &[usize]) -> f64 {
        let step = nodes.len().div_ceil(SAMPLED_NODES).max(1);
        let sample: Vec<_> = nodes.iter().copied().step_by(step).collect();
        mean(self.estimates(&sample).map(|(_, _, latency)| latency))
    }

    /// The share of their latency that these nodes would be spared in the site's tightest group.
    pub fn remoteness(&self, nodes: &[usize]) -> f64 {
        (1.0 - self.tightest / self.mean_latency(nodes)).max(0.0)
    }

    /// Computing power is 1 for the fastest nodes, and 0.5 for a node that takes twice as long.
    pub fn power(&self, node: usize) -> Option<f64> {
        let ratio = self.best_benchmark / (*self.benchmarks.get(node)?)?;
        Some(if ratio * BENCHMARK_NOISE < 1.0 { ratio } else { 1.0 })
    }

    /// The best `count` of the candidates by `auto`, or all if there are no more.
    pub fn choose(&self, mut candidates: Vec<usize>, count: usize, lambda: f64) -> Vec<usize> {
        let slowness = |node: usize| 1.0 - self.power(node).unwrap_or(0.0);
        candidates.sort_by(|&a, &b| slowness(a).total_cmp(&slowness(b)));
        candidates.truncate(if count > MAX_SEARCHED { count } else { CANDIDATES.max(2 * count) });
        if candidates.len() <= count {
            return candidates;
        }
        let pairs = self.estimates(&candidates).map(|(a, b, it)| (a, b, it.max(RESOLUTION)));
        let latencies = Latencies::new(candidates.len(), pairs);
        let times: Vec<_> = candidates.iter().map(|&node| slowness(node)).collect();
        let request = Request { lambda, benchmark: Some(&times), ..Request::new(count) };
        let places = select(&latencies, &request).unwrap_or_else(|_| (0..count).collect());
        places.into_iter().map(|place| candidates[place]).collect()
    }

    /// Each pair once, as two indices into `nodes` and a latency.
    fn estimates(&self, nodes: &[usize]) -> impl Iterator<Item = (usize, usize, f64)> {
        let pairs = (0..nodes.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
        let worst = self.latencies.worst();
        pairs.map(move |(a, b)| (a, b, self.latency(nodes[a], nodes[b]).unwrap_or(worst)))
    }
}

fn ordered(a: usize, b: usize) -> (usize, usize) {
    (a.min(b), a.max(b))
}
