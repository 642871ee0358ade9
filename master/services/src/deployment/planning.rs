//! Asking for a new plan when its inputs change, and moving the nodes over to it.

use std::sync::Arc;
use std::time::Duration;

use super::plan_request::{PlanInputs, PlanRequest, PlanResult};
use super::state::Deployment;
use crate::planner::Counts;

impl Deployment {
    fn rate(&self) -> f64 {
        self.traffic.status(&self.service).planned
    }

    fn inputs(&self, now: Duration) -> PlanInputs {
        let mut jobs = self.serving(now);
        let starting = self.retained(now).filter(|(_, it)| !it.serves() && it.address.is_some());
        jobs.extend(starting.map(|(id, _)| id));
        let with_class = |id| {
            let node = self.nodes.get(&id).filter(|node| node.revision == self.revision)?;
            Some((id, self.service.class_of(node.host()?)))
        };
        PlanInputs {
            service: self.service.clone(),
            needed: self.service.instances_for(self.rate()),
            measured: self.loads.measured(&self.service),
            nodes: jobs.into_iter().filter_map(with_class).collect(),
        }
    }

    pub(super) fn plan_request(&mut self, now: Duration) -> Option<PlanRequest> {
        let inputs = self.inputs(now);
        let is_current = self.planning.adopted.as_ref().is_some_and(|(it, _)| *it == inputs);
        if self.stopping || self.planning.is_requested || is_current {
            return None;
        }
        self.planning.is_requested = true;
        let before = inputs.nodes.iter().map(|(id, _)| self.nodes[id].planned.clone()).collect();
        Some(PlanRequest { inputs, rate: self.rate(), before })
    }

    pub fn adopt(&mut self, now: Duration, result: PlanResult) {
        let PlanResult { inputs, target, nodes, notes } = result;
        self.planning.is_requested = false;
        if !Arc::ptr_eq(&inputs.service, &self.service) {
            return;
        }
        self.changed |= std::mem::replace(&mut self.target, target) != target;
        for ((id, _), (planned, load, routes)) in inputs.nodes.iter().zip(nodes) {
            let Some(node) = self.nodes.get_mut(id) else { continue };
            self.changed |= node.planned != planned;
            (node.planned, node.load, node.routes) = (planned, load, routes);
        }
        self.planning.notes = notes;
        self.planning.adopted = Some((inputs, now));
        self.give_instances(now);
    }

    /// Whether all planned instances of a component are healthy, or have run out of time to start.
    fn has_started(&self, component: usize, now: Duration) -> bool {
        let Some((inputs, since)) = &self.planning.adopted else { return false };
        let mut nodes = inputs.nodes.iter().filter_map(|(id, _)| self.nodes.get(id));
        now.saturating_sub(*since) > self.service.start_timeout()
            || nodes.all(|it| it.planned.get(component).is_none_or(|n| it.healthy(component) >= *n))
    }

    /// Whether the active nodes can do without those that are leaving.
    pub(super) fn has_taken_over(&self, now: Duration) -> bool {
        let Some((inputs, _)) = &self.planning.adopted else { return false };
        inputs.nodes == self.inputs(now).nodes
            && (0..inputs.needed.len()).all(|component| self.has_started(component, now))
    }

    /// Instances that move are started before they are stopped.
    pub(super) fn give_instances(&mut self, now: Duration) {
        let Some((inputs, _)) = &self.planning.adopted else { return };
        let started: Vec<_> =
            (0..inputs.needed.len()).map(|at| self.has_started(at, now)).collect();
        for (id, _) in &inputs.nodes {
            let Some(node) = self.nodes.get_mut(id) else { continue };
            let count = |(at, planned): (usize, &u32)| {
                let kept = node.given.get(at).filter(|_| !started[at]);
                *planned.max(kept.unwrap_or(&0))
            };
            let given: Counts = node.planned.iter().enumerate().map(count).collect();
            self.changed |= node.given != given;
            node.given = given;
        }
    }
}
