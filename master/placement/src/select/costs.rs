//! What each pair of nodes costs: one minus the paper's preference, so that less is better.

use nalgebra::DMatrixView;

use super::request::Request;
use crate::latencies::Latencies;

/// Puts a whole network's latencies and benchmark times between 0 and 1.
pub(super) struct Scale<'a> {
    pub(super) latencies: &'a Latencies,
    least: f64,
    range: f64,
    lambda: f64,
    /// Each node's part in the cost of a pair.
    slowness: Vec<f64>,
}

/// The cost of every pair in a subset of the nodes, which are renumbered from 0.
pub(super) struct Costs {
    pub(super) nodes: usize,
    /// Latencies scaled from 0 to 1. An unmeasured pair has 1.
    distances: Vec<f64>,
    /// Distances blended with slowness, or `None` if only latency counts.
    blended: Option<Vec<f64>>,
}

impl<'a> Scale<'a> {
    pub(super) fn new(latencies: &'a Latencies, request: &Request) -> Self {
        let least = latencies.pairs().map(|pair| pair.2).fold(latencies.worst(), f64::min);
        // Where all measured pairs are equal, they still beat the unmeasured.
        let range = (latencies.worst() - least).max(f64::MIN_POSITIVE);
        let times = request.benchmark.unwrap_or_default();
        let fastest = times.iter().copied().fold(f64::INFINITY, f64::min);
        let spread = times.iter().map(|time| time - fastest).fold(0.0, f64::max);
        let lambda = if spread > 0.0 { request.lambda } else { 1.0 };
        let share = |time: &f64| (1.0 - lambda) * (time - fastest) / spread / 2.0;
        let slowness = if lambda < 1.0 { times.iter().map(share).collect() } else { Vec::new() };
        Self { latencies, least, range, lambda, slowness }
    }

    fn distance(&self, latency: f64) -> f64 {
        (latency - self.least) / self.range
    }

    /// The mean cost of a pair of these nodes, if they are this far apart.
    pub(super) fn cost(&self, latency: f64, nodes: &[usize]) -> f64 {
        let slowness = nodes.iter().filter_map(|&node| self.slowness.get(node).copied());
        self.lambda * self.distance(latency) + 2.0 * crate::latencies::mean(slowness)
    }
}

impl Costs {
    pub(super) fn among(scale: &Scale, members: &[usize]) -> Self {
        let nodes = members.len();
        let mut places = vec![None; scale.latencies.nodes()];
        members.iter().enumerate().for_each(|(place, &node)| places[node] = Some(place));
        let mut distances = vec![1.0; nodes * nodes];
        for (row, &node) in distances.chunks_mut(nodes).zip(members) {
            for &(peer, latency) in scale.latencies.peers(node) {
                if let Some(place) = places[peer] {
                    row[place] = scale.distance(latency);
                }
            }
        }
        distances.iter_mut().step_by(nodes + 1).for_each(|own| *own = 0.0);
        let blend = |(cell, distance): (usize, &f64)| {
            let (a, b) = (members[cell / nodes], members[cell % nodes]);
            let cost = scale.lambda * distance + (scale.slowness[a] + scale.slowness[b]);
            if a == b { 0.0 } else { cost }
        };
        let blended =
            (scale.lambda < 1.0).then(|| distances.iter().enumerate().map(blend).collect());
        Self { nodes, distances, blended }
    }

    pub(super) fn distance_matrix(&self) -> DMatrixView<'_, f64> {
        DMatrixView::from_slice(&self.distances, self.nodes, self.nodes)
    }

    pub(super) fn distances(&self, node: usize) -> &[f64] {
        &self.distances[node * self.nodes..][..self.nodes]
    }

    pub(super) fn row(&self, node: usize) -> &[f64] {
        &self.blended.as_ref().unwrap_or(&self.distances)[node * self.nodes..][..self.nodes]
    }

    /// The summed cost between one node and the others.
    pub(super) fn towards(&self, node: usize, others: &[usize]) -> f64 {
        let row = self.row(node);
        others.iter().map(|&other| row[other]).sum()
    }

    pub(super) fn total(&self, nodes: &[usize]) -> f64 {
        nodes.iter().enumerate().map(|(index, &node)| self.towards(node, &nodes[..index])).sum()
    }
}
