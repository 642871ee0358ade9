//! Spectral clustering with starting points from dense areas, and selection within its clusters.

use fastrand::Rng;
use itertools::Itertools;
use nalgebra::DVector;

use super::costs::Costs;
use super::eigen;
use super::request::Request;
use super::search::{add_scaled, least, shrink};
use crate::latencies::mean;

const MAX_K_MEANS_ROUNDS: usize = 100;
/// The residual that an eigenvector may have, per node. k-means needs no more precision.
const TOLERANCE: f64 = 1e-6;

type Point = Vec<f64>;

/// Takes the clusters with the least inner latency until they have enough nodes.
pub(super) fn select(costs: &Costs, request: &Request) -> Vec<usize> {
    let inner_latency = |cluster: &[usize]| {
        let to_others = |&a: &usize| cluster.iter().map(|&b| costs.distances(a)[b]).sum::<f64>();
        match cluster.len() {
            0 | 1 => f64::INFINITY,
            size => mean(cluster.iter().map(to_others)) / (size - 1) as f64,
        }
    };
    let clusters = clusters(costs, request).into_iter().map(|it| (inner_latency(&it), it));
    let mut candidates = Vec::new();
    for (_, cluster) in clusters.sorted_by(|a, b| a.0.total_cmp(&b.0)) {
        if candidates.len() < request.nodes {
            candidates.extend(cluster);
        }
    }
    shrink(costs, candidates, request.nodes)
}

fn clusters(costs: &Costs, request: &Request) -> Vec<Vec<usize>> {
    // A cluster of one says nothing about who is near whom.
    let count = request.clusters.min(costs.nodes / 2).max(1);
    let columns = embedding(costs, count);
    let point = |node: usize| columns.iter().map(|column| column[node]).collect();
    let points: Vec<Point> = (0..costs.nodes).map(point).collect();
    let dense = dense_nodes(&columns, request.alpha, count);
    let starts = far_apart(costs, &dense, count, request.seed);
    let centres = k_means(&points, &dense, starts.iter().map(|&it| points[it].clone()).collect());
    let mut clusters = vec![Vec::new(); count];
    for (node, point) in points.iter().enumerate() {
        clusters[nearest(&centres, point)].push(node);
    }
    clusters
}

/// The lowest eigenvectors of the Laplacian D - W, where W is one minus the distance.
fn embedding(costs: &Costs, count: usize) -> Vec<Vec<f64>> {
    let nodes = costs.nodes;
    // Counting each node as its own neighbour adds as much to D as to W.
    let degrees =
        DVector::from_fn(nodes, |node, _| nodes as f64 - costs.distances(node).iter().sum::<f64>());
    let laplacian = |x: &DVector<f64>| {
        degrees.component_mul(x).add_scalar(-x.sum()) + costs.distance_matrix().tr_mul(x)
    };
    let constant = DVector::repeat(nodes, (nodes as f64).powf(-0.5));
    let (diagonal, tolerance) = (degrees.add_scalar(-1.0), TOLERANCE * nodes as f64);
    let lowest = eigen::lowest(laplacian, &diagonal, &constant, count - 1, tolerance);
    lowest.as_slice().chunks(nodes).chain([constant.as_slice()]).map(Vec::from).collect()
}

/// The nodes whose every coordinate is near its column's mean size, or all if too few are.
fn dense_nodes(columns: &[Vec<f64>], alpha: f64, needed: usize) -> Vec<usize> {
    let all = 0..columns[0].len();
    let mut dense: Vec<_> = all.clone().collect();
    for column in columns {
        let usual = mean(column.iter().map(|value| value.abs()));
        dense.retain(|&node| (usual / alpha..=usual * alpha).contains(&column[node].abs()));
    }
    if dense.len() < needed { all.collect() } else { dense }
}

/// Takes a random node, and then repeatedly the node that is farthest from those taken.
fn far_apart(costs: &Costs, nodes: &[usize], count: usize, seed: u64) -> Vec<usize> {
    let mut taken = vec![nodes[Rng::with_seed(seed).usize(..nodes.len())]];
    while taken.len() < count {
        let clearance = |&node: &usize| {
            taken.iter().map(|&other| costs.distances(other)[node]).fold(f64::INFINITY, f64::min)
        };
        taken.push(nodes[least(nodes.iter().map(|node| -clearance(node)))]);
    }
    taken
}

/// Only the dense nodes move the centres, so that outliers cannot drag two areas into one cluster.
fn k_means(points: &[Point], dense: &[usize], mut centres: Vec<Point>) -> Vec<Point> {
    for _ in 0..MAX_K_MEANS_ROUNDS {
        let mut members = vec![Vec::new(); centres.len()];
        for point in dense.iter().map(|&node| &points[node]) {
            members[nearest(&centres, point)].push(point);
        }
        let before = centres.clone();
        for (centre, members) in centres.iter_mut().zip(members).filter(|it| !it.1.is_empty()) {
            centre.fill(0.0);
            members.iter().for_each(|point| add_scaled(centre, 1.0 / members.len() as f64, point));
        }
        if centres == before {
            break;
        }
    }
    centres
}

fn nearest(centres: &[Point], point: &Point) -> usize {
    least(centres.iter().map(|it| it.iter().zip(point).map(|(a, b)| (a - b).powi(2)).sum()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_is_not_dense_and_does_not_pull_two_areas_together() {
        let mut column = [[-1.0; 10], [1.0; 10]].concat();
        column.push(40.0);
        let dense = dense_nodes(&[column.clone()], 5.0, 2);
        assert_eq!(dense, (0..20).collect::<Vec<_>>());
        let points: Vec<_> = column.into_iter().map(|value| vec![value]).collect();
        let centres = k_means(&points, &dense, vec![vec![-1.0], vec![1.0]]);
        assert_ne!(nearest(&centres, &points[0]), nearest(&centres, &points[10]));
    }
}
