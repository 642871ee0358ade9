//! Where a node sends the calls to a component. Calls stay on the node, unless it has a larger
//! share of the callers than of the callee. The excess then goes to nodes with capacity to spare.

use serde::{Deserialize, Serialize};
use topcluster_model::JobId;

use crate::planner::Counts;
use crate::service::Service;

/// How many other nodes get a node's calls while its own instances take none.
const FALLBACKS: usize = 3;
const NEGLIGIBLE: f64 = 1e-9;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Route {
    pub(super) to: JobId,
    pub(super) share: f64,
}

/// Returns the routes by node, then by component.
pub(super) fn routes(service: &Service, jobs: &[JobId], counts: &[Counts]) -> Vec<Vec<Vec<Route>>> {
    let mut routes = vec![Vec::new(); jobs.len()];
    for component in 0..service.components.len() {
        let taken = parts(counts, &[component]);
        let callers: Vec<_> = service.callers(component).collect();
        let sent = if callers.is_empty() { taken.clone() } else { parts(counts, &callers) };
        let mut room: Vec<f64> = taken.iter().zip(&sent).map(|(has, sent)| has - sent).collect();
        for (node, routes) in routes.iter_mut().enumerate() {
            let mut excess = sent[node] - taken[node];
            let mut own = Vec::new();
            let others = (1..jobs.len()).map(|step| (node + step) % jobs.len());
            for (nearness, other) in others.filter(|other| taken[*other] > 0.0).enumerate() {
                let passed = excess.min(room[other]);
                if passed > NEGLIGIBLE {
                    (excess, room[other]) = (excess - passed, room[other] - passed);
                    own.push(Route { to: jobs[other], share: passed / sent[node] });
                } else if nearness < FALLBACKS {
                    own.push(Route { to: jobs[other], share: 0.0 });
                }
            }
            routes.push(own);
        }
    }
    routes
}

/// Each node's part of all the instances of these components.
fn parts(counts: &[Counts], components: &[usize]) -> Vec<f64> {
    let on = |counts: &Counts| components.iter().map(|at| f64::from(counts[*at])).sum::<f64>();
    let total = counts.iter().map(on).sum::<f64>().max(1.0);
    counts.iter().map(|counts| on(counts) / total).collect()
}
