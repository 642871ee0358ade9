//! What an instance costs where it is (eq. 4), and a whole layout (eq. 5).

use super::layout::{Layout, Pool};
use crate::service::{Component, Service};
use crate::values::Weight;

/// Weighted costs. The tables are by node and component, scaled so that the dearest is its weight.
pub(super) struct Costs {
    running: Vec<Vec<f64>>,
    relocation: Vec<Vec<f64>>,
    load: f64,
}

impl Costs {
    pub(super) fn new(service: &Service, pool: &Pool) -> Self {
        // As in the paper, a cost that is not stated goes with the instance's load.
        let table = |Weight(weight), stated: fn(&Component) -> Option<Weight>| {
            let cost = |node, at: usize| {
                stated(&service.components[at]).map_or(pool.load(node, at), |cost| cost.0)
            };
            let row = |node| pool.components().map(|at| cost(node, at)).collect();
            let mut rows: Vec<Vec<f64>> = pool.nodes().map(row).collect();
            let dearest = rows.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
            rows.iter_mut().flatten().for_each(|cost| *cost = *cost / dearest * weight);
            rows
        };
        Self {
            running: table(service.cost.running, |component| component.running_cost),
            relocation: table(service.cost.relocation, |component| component.relocation_cost),
            load: service.cost.load.0,
        }
    }

    /// The cost of an instance that has not moved.
    pub(super) fn of_instance(&self, layout: &Layout, node: usize, component: usize) -> f64 {
        self.running[node][component] + self.load * layout.load(node)
    }

    /// Eq. 5 summed over all groups, with the moves since `start`.
    pub(super) fn of_layout(&self, layout: &Layout, start: &Layout) -> f64 {
        let on = |node: usize, at: usize| {
            let count = layout.counts[node][at];
            let arrived = count.saturating_sub(start.counts[node][at]);
            f64::from(count) * self.of_instance(layout, node, at)
                + f64::from(arrived) * self.relocation[node][at]
        };
        let pool = layout.pool;
        pool.nodes().map(|node| pool.components().map(|at| on(node, at)).sum::<f64>()).sum()
    }
}
