//! A service as its owner and its load balancer see it.

use std::time::Duration;

use topcluster_model::JobId;

use super::node::{Node, Stage};
use super::state::Deployment;
use super::views::{
    Endpoint, Endpoints, NodeComponent, NodeState, ServiceNode, ServiceState, ServiceStatus,
};

impl Deployment {
    pub fn status(&self, now: Duration, owner: &str) -> ServiceStatus {
        let mut notes = self.planning.notes.clone();
        notes.extend(self.traffic.failure().map(|why| format!("the hit rate is not known: {why}")));
        ServiceStatus {
            name: self.service.name.clone(),
            owner: owner.into(),
            state: self.state(),
            hit_rate: self.traffic.status(&self.service),
            wanted_nodes: if self.stopping { 0 } else { self.target },
            nodes: self.nodes.iter().map(|(id, node)| self.node(now, *id, node)).collect(),
            endpoints: self.endpoints(),
            start_failure: self.start_failures.last.clone(),
            notes,
        }
    }

    /// Silent nodes are left out, unless there are no others: they may well be serving still.
    pub fn endpoints(&self) -> Endpoints {
        let mut all: Endpoints = self.service.by_name(std::iter::repeat(Vec::new()));
        for (&job, node) in &self.nodes {
            for (at, name) in self.file_of(node).component_names().enumerate() {
                let weight = node.healthy(at);
                let endpoint = node.endpoint(at).map(|address| Endpoint { job, address, weight });
                all.entry(name.into()).or_default().extend(endpoint);
            }
        }
        let is_reporting = |endpoint: &Endpoint| !self.nodes[&endpoint.job].is_silent;
        for endpoints in all.values_mut().filter(|endpoints| endpoints.iter().any(is_reporting)) {
            endpoints.retain(is_reporting);
        }
        all
    }

    fn state(&self) -> ServiceState {
        let serving = self.active().filter(|(_, node)| node.serves()).count();
        let has_served = self.nodes.values().any(|node| node.has_served);
        match serving {
            _ if self.stopping => ServiceState::Stopping,
            0 if has_served || self.start_failures.last.is_some() => ServiceState::Unavailable,
            0 => ServiceState::Starting,
            _ if serving < self.target => ServiceState::Degraded,
            _ if !self.earlier.is_empty() => ServiceState::Updating,
            _ => ServiceState::Available,
        }
    }

    fn node(&self, now: Duration, job: JobId, node: &Node) -> ServiceNode {
        let file = self.file_of(node);
        let component = |(at, (name, given)): (usize, (&str, &u32))| {
            let observed = node.observed.get(at).cloned().unwrap_or_default();
            NodeComponent {
                name: name.into(),
                instances: *given,
                healthy: observed.healthy,
                restarts: observed.restarts,
                last_failure: observed.last_failure,
            }
        };
        let state = match node.stage {
            Stage::Draining | Stage::Dismissed | Stage::Cancelled => NodeState::Draining,
            _ if node.place.is_none() => NodeState::Queued,
            _ if node.is_silent => NodeState::Silent,
            _ if node.serves() => NodeState::Serving,
            _ if node.has_served => NodeState::Unhealthy,
            _ => NodeState::Starting,
        };
        let given = file.component_names().zip(&node.given);
        ServiceNode {
            job,
            state,
            is_outdated: node.revision != self.revision,
            host: node.host().map(Into::into),
            seconds_left: node.expires(file).map(|end| end.saturating_sub(now).as_secs()),
            load: node.load,
            components: given.enumerate().map(component).collect(),
        }
    }
}
