//! Loads that the file leaves open, from what nodes measure (eq. 3).

use std::collections::BTreeMap;
use std::time::Duration;

use topcluster_model::service::{MAX_INSTANCES, Usage};

use crate::recent_peak::RecentPeak;
use crate::service::Service;

/// The load of an instance that takes all of a node's cores, or all of its memory or network.
const WHOLE_NODE: f64 = 100.0;
/// Loads are rounded up to a power of this, so that a slight change makes no new plan.
const STEP: f64 = 1.2;

/// An instance's load, by class and component.
pub(super) type Measured = BTreeMap<(usize, usize), f64>;

#[derive(Debug, Default)]
pub(super) struct Loads(BTreeMap<(usize, usize), (RecentPeak, f64)>);

impl Loads {
    pub(super) fn record(
        &mut self,
        now: Duration,
        service: &Service,
        of: (usize, usize),
        usage: Usage,
    ) {
        let (nodes, weights) = (&service.nodes, service.load);
        let share = weights.cpu.0 * usage.busy_cores / f64::from(nodes.cores.get())
            + weights.memory.0 * usage.memory_mib / nodes.memory_mib() as f64
            + weights.network.0 * usage.network_mbit / nodes.network_mbit.0;
        if service.stated_load(of.0, of.1).is_none() && share.is_finite() {
            let load = (WHOLE_NODE * share).max(service.threshold / f64::from(MAX_INSTANCES));
            let (recent, peak) = self.0.entry(of).or_default();
            let rounded = STEP.powf(load.log(STEP).ceil()).min(service.threshold);
            *peak = recent.update(now, rounded, nodes.shrink_after);
        }
    }

    /// The measured loads, scaled down so that one of each component still fits on a node. A
    /// measurement must add nodes to the service, and never take a component off a node.
    pub(super) fn measured(&self, service: &Service) -> Measured {
        let mut measured: Measured = self.0.iter().map(|(of, (_, peak))| (*of, *peak)).collect();
        for class in 0..service.classes.len() {
            let others =
                (0..service.components.len()).filter(|at| !self.0.contains_key(&(class, *at)));
            let unmeasured =
                |at| service.stated_load(class, at).unwrap_or(service.assumed_load(class));
            let room = service.threshold - others.map(unmeasured).sum::<f64>();
            let own = (class, 0)..(class + 1, 0);
            let sum: f64 = measured.range(own.clone()).map(|(_, load)| load).sum();
            if room > 0.0 && sum > room {
                measured.range_mut(own).for_each(|(_, load)| *load *= room / sum);
            }
        }
        measured
    }
}
