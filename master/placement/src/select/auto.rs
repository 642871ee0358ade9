//! The `auto` method. In a network too large for a matrix of all pairs, it searches only around the
//! most promising latency groups.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;

use super::costs::{Costs, Scale};
use super::request::{MAX_DENSE, Request};
use super::{search, spectral};
use crate::grouping::{Group, Grouping};
use crate::latencies::Latencies;
use crate::threshold::Threshold;

/// Above this many nodes, the search works within latency groups.
pub(super) const MAX_WHOLE: usize = 512;
const SEARCHES: usize = 8;

pub(super) fn among_all(costs: &Costs, request: &Request) -> Vec<usize> {
    let greedy = search::shrink(costs, (0..costs.nodes).collect(), request.nodes);
    search::best(costs, request.nodes, [spectral::select(costs, request), greedy])
}

pub(super) fn within_groups(scale: &Scale, request: &Request) -> Vec<usize> {
    let (latencies, wanted) = (scale.latencies, request.nodes);
    let grouping = Grouping::new(latencies, Threshold::Gap, None);
    let price = |nodes: &[usize]| scale.cost(latencies.mean_among(nodes), nodes);
    let most = (2 * wanted).clamp(MAX_WHOLE, MAX_DENSE);
    let estimate = |group: &Group| {
        let inner = latencies.measured_mean_among(&group.nodes).unwrap_or(latencies.worst());
        // The pairs that a small group cannot supply cost as much as the nearest way out of it.
        let peers = group.nodes.iter().flat_map(|&node| latencies.peers(node));
        let outside =
            peers.filter(|peer| grouping.group_of[peer.0] != grouping.group_of[group.leader]);
        let outer = outside.map(|peer| peer.1).fold(latencies.worst(), f64::min);
        let inside = (group.nodes.len() as f64 / wanted as f64).min(1.0).powi(2);
        scale.cost(inside * inner + (1.0 - inside) * outer, &group.nodes)
    };
    let mut groups: Vec<_> = grouping.groups.iter().map(|group| (estimate(group), group)).collect();
    groups.sort_by(|a, b| a.0.total_cmp(&b.0));

    // A group too large for one search is searched around several of its nodes.
    let centres = groups.iter().flat_map(|(_, group)| {
        let others = group.nodes.iter().copied().step_by(most).skip(1);
        std::iter::once(group.leader).chain(others).map(|centre| (centre, group.nodes.len()))
    });
    let searches = if most > MAX_WHOLE { 1 } else { SEARCHES };
    let answers = centres.take(searches).map(|(centre, size)| {
        let pool = nearest(latencies, centre, size.max(2 * wanted).min(most));
        let places = among_all(&Costs::among(scale, &pool), request);
        let chosen: Vec<_> = places.into_iter().map(|place| pool[place]).collect();
        (price(&chosen), chosen)
    });
    answers.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, chosen)| chosen).unwrap_or_default()
}

/// The nodes nearest to `centre` by measured paths, followed by those that no path reaches.
fn nearest(latencies: &Latencies, centre: usize, count: usize) -> Vec<usize> {
    let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
    let mut unreached = 0..latencies.nodes();
    // Floats that are not negative sort as their bits do.
    let mut frontier = BinaryHeap::from([Reverse((0, centre))]);
    while found.len() < count {
        let next = frontier.pop().map(|it| it.0).or_else(|| Some((0, unreached.next()?)));
        let Some((distance, node)) = next else { break };
        if seen.insert(node) {
            found.push(node);
            let onward = latencies.peers(node).iter().filter(|peer| !seen.contains(&peer.0));
            let further = |link: f64| (f64::from_bits(distance) + link).to_bits();
            frontier.extend(onward.map(|&(peer, link)| Reverse((further(link), peer))));
        }
    }
    found
}
