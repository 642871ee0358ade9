//! Sets of clusters whose hosts are close to each other, under a rising threshold.

use itertools::Itertools;

use crate::network::{Network, Wire};

pub(super) struct Set {
    pub(super) clusters: Vec<usize>,
    /// The worst latency and bandwidth between two of its hosts.
    pub(super) wire: Wire,
}

/// The first level has each cluster alone. Each later one has the sets that the next threshold
/// brings about.
pub(super) fn levels(network: &Network) -> Vec<Vec<Set>> {
    let set = |clusters: Vec<usize>| {
        let mut worst = Wire { latency: 0.0, bandwidth: f64::INFINITY };
        for (&one, &other) in clusters.iter().cartesian_product(&clusters) {
            let wire = network.wire(one, other)?;
            worst.latency = worst.latency.max(wire.latency);
            worst.bandwidth = worst.bandwidth.min(wire.bandwidth);
        }
        Some(Set { clusters, wire: worst })
    };
    let all = 0..network.clusters.len();
    let mut levels = vec![all.clone().filter_map(|cluster| set(vec![cluster])).collect()];
    let links = network.links.iter().sorted_by(|a, b| a.1.latency.total_cmp(&b.1.latency));
    let mut label: Vec<_> = all.clone().collect();
    for ((one, other), _) in links {
        let (kept, lost) = (label[*one], label[*other]);
        if kept != lost {
            label.iter_mut().filter(|it| **it == lost).for_each(|it| *it = kept);
            levels.push(Vec::from_iter(set(all.clone().filter(|it| label[*it] == kept).collect())));
        }
    }
    levels
}
