//! A service as its owner and its load balancer see it.

use std::time::Duration;

use topcluster_model::JobId;

use super::Deployment;
use super::member::{Member, Stage};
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
            nodes: self.members.iter().map(|(id, member)| self.node(now, *id, member)).collect(),
            endpoints: self.endpoints(),
            setback: self.setbacks.last.clone(),
            notes,
        }
    }

    /// Silent nodes are left out, unless there are no others: they may well be serving still.
    pub fn endpoints(&self) -> Endpoints {
        let mut all: Endpoints = self.service.by_name(std::iter::repeat(Vec::new()));
        for (&job, member) in &self.members {
            for (at, name) in self.file_of(member).component_names().enumerate() {
                let weight = member.healthy(at);
                let endpoint = member.endpoint(at).map(|address| Endpoint { job, address, weight });
                all.entry(name.into()).or_default().extend(endpoint);
            }
        }
        let is_heard = |endpoint: &Endpoint| !self.members[&endpoint.job].is_silent;
        for endpoints in all.values_mut().filter(|endpoints| endpoints.iter().any(is_heard)) {
            endpoints.retain(is_heard);
        }
        all
    }

    fn state(&self) -> ServiceState {
        let serving = self.active().filter(|(_, member)| member.serves()).count();
        let has_served = self.members.values().any(|member| member.has_served);
        match serving {
            _ if self.stopping => ServiceState::Stopping,
            0 if has_served || self.setbacks.last.is_some() => ServiceState::Unavailable,
            0 => ServiceState::Starting,
            _ if serving < self.target => ServiceState::Degraded,
            _ if !self.earlier.is_empty() => ServiceState::Updating,
            _ => ServiceState::Available,
        }
    }

    fn node(&self, now: Duration, job: JobId, member: &Member) -> ServiceNode {
        let file = self.file_of(member);
        let component = |(at, (name, given)): (usize, (&str, &u32))| {
            let observed = member.observed.get(at).cloned().unwrap_or_default();
            NodeComponent {
                name: name.into(),
                instances: *given,
                healthy: observed.healthy,
                restarts: observed.restarts,
                last_failure: observed.last_failure,
            }
        };
        let state = match member.stage {
            Stage::Draining | Stage::Dismissed | Stage::Cancelled => NodeState::Draining,
            _ if member.place.is_none() => NodeState::Queued,
            _ if member.is_silent => NodeState::Silent,
            _ if member.serves() => NodeState::Serving,
            _ if member.has_served => NodeState::Unhealthy,
            _ => NodeState::Starting,
        };
        ServiceNode {
            job,
            state,
            is_outdated: member.revision != self.revision,
            host: member.host().map(Into::into),
            seconds_left: member.expires(file).map(|end| end.saturating_sub(now).as_secs()),
            load: member.load,
            components: file
                .component_names()
                .zip(&member.given)
                .enumerate()
                .map(component)
                .collect(),
        }
    }
}
