//! The work of planning, as a [`PlanRequest`] that the driver can solve on another thread, so that
//! a large service delays nothing else.

use std::sync::Arc;
use std::time::Duration;

use topcluster_model::JobId;
use topcluster_model::service::MAX_INSTANCES;

use super::loads::Measured;
use super::routing::{self, Route};
use crate::plan::rounded;
use crate::planner::{Counts, Planner};
use crate::service::Service;

#[derive(Debug, Default)]
pub(super) struct Planning {
    /// The inputs of the current plan, and when it was adopted.
    pub(super) adopted: Option<(PlanInputs, Duration)>,
    pub(super) is_requested: bool,
    pub(super) notes: Vec<String>,
}

/// A plan stays valid until these change.
#[derive(Clone, Debug)]
pub(super) struct PlanInputs {
    pub(super) service: Arc<Service>,
    pub(super) needed: Counts,
    pub(super) measured: Measured,
    /// The nodes that can take instances, each with its class, those most worth keeping first.
    pub(super) nodes: Vec<(JobId, usize)>,
}

#[derive(Debug)]
pub struct PlanRequest {
    pub(super) inputs: PlanInputs,
    pub(super) rate: f64,
    pub(super) before: Vec<Counts>,
}

#[derive(Debug)]
pub struct PlanResult {
    pub(super) inputs: PlanInputs,
    pub(super) target: usize,
    /// The instances, load and routes of each node in `inputs`.
    pub(super) nodes: Vec<(Counts, f64, Vec<Vec<Route>>)>,
    pub(super) notes: Vec<String>,
}

impl PartialEq for PlanInputs {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.service, &other.service)
            && (&self.needed, &self.measured, &self.nodes)
                == (&other.needed, &other.measured, &other.nodes)
    }
}

impl PlanRequest {
    pub fn solve(self) -> PlanResult {
        let Self { inputs, rate, before } = self;
        let PlanInputs { service, measured, nodes, .. } = &inputs;
        let planner = Planner::new(service, None, |class, at| measured.get(&(class, at)).copied());
        let (jobs, classes): (Vec<_>, Vec<_>) = nodes.iter().copied().unzip();
        let pool = planner.pool(&classes, classes.len());
        let layout = planner.place(&pool, rate, &before, &mut fastrand::Rng::with_seed(0));
        let routes = routing::routes(service, &jobs, &layout.counts);
        let node = |(node, routes): (usize, _)| {
            let counts = layout.counts[node].iter().map(|count| *count.min(&MAX_INSTANCES));
            (counts.collect(), rounded(layout.load(node)), routes)
        };
        let mut notes = service.shortfalls(&planner, &layout, rate);
        if layout.counts.iter().flatten().any(|count| *count > MAX_INSTANCES) {
            notes.push(format!(
                "a node runs at most {MAX_INSTANCES} instances of a component; raise its `load`"
            ));
        }
        PlanResult {
            target: planner.nodes_for(&classes, rate),
            nodes: routes.into_iter().enumerate().map(node).collect(),
            notes,
            inputs,
        }
    }
}
