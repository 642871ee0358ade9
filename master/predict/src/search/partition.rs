//! Sets of clusters whose hosts are close to each other, under a rising threshold.

use crate::site::{Site, Wire};

pub(super) struct Set {
    pub(super) clusters: Vec<usize>,
    /// The worst latency and bandwidth between two of its hosts.
    pub(super) wire: Wire,
}

/// The first level has each cluster alone. Each later one has the sets that the next threshold
/// brings about.
pub(super) fn levels(site: &Site) -> Vec<Vec<Set>> {
    let set = |clusters: Vec<usize>| {
        let mut worst = Wire { latency: 0.0, bandwidth: f64::INFINITY };
        for (one, other) in clusters.iter().flat_map(|a| clusters.iter().map(move |b| (*a, *b))) {
            let wire = site.wire(one, other)?;
            worst.latency = worst.latency.max(wire.latency);
            worst.bandwidth = worst.bandwidth.min(wire.bandwidth);
        }
        Some(Set { clusters, wire: worst })
    };
    let all = 0..site.clusters.len();
    let mut levels = vec![all.clone().filter_map(|cluster| set(vec![cluster])).collect()];
    let mut links: Vec<_> = site.links.iter().collect();
    links.sort_by(|a, b| a.1.latency.total_cmp(&b.1.latency));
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
