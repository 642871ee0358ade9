//! Choosing nodes that are close together and fast, after Fan, Chen, Wang and others (2012).

mod auto;
mod costs;
mod eigen;
mod request;
mod search;
mod spectral;

use fastrand::Rng;

pub use request::{Method, Request, SelectError};

use crate::latencies::Latencies;
use costs::{Costs, Scale};

/// The chosen nodes, in ascending order.
pub fn select(latencies: &Latencies, request: &Request) -> Result<Vec<usize>, SelectError> {
    request.check(latencies.nodes())?;
    let all: Vec<_> = (0..latencies.nodes()).collect();
    let scale = Scale::new(latencies, request);
    let costs = || Costs::among(&scale, &all);
    let mut chosen = match request.method {
        Method::Auto if all.len() > auto::MAX_WHOLE => auto::within_groups(&scale, request),
        Method::Auto => auto::among_all(&costs(), request),
        Method::Spectral => spectral::select(&costs(), request),
        Method::Greedy => search::shrink(&costs(), all.clone(), request.nodes),
        Method::Rank => search::rank(&costs(), request.nodes),
        Method::Random => Rng::with_seed(request.seed).choose_multiple(0..all.len(), request.nodes),
    };
    chosen.sort_unstable();
    Ok(chosen)
}
