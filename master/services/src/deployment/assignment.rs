//! A node's report, and the reply to it. Reports are not trusted, since the owner controls the
//! node.

use std::net::IpAddr;
use std::time::Duration;

use topcluster_model::JobId;
use topcluster_model::service::{
    Assigned, Assignment, MAX_INSTANCES, Meter, Observation, Observed, Program, Usage,
};

use super::node::{Node, Stage};
use super::routing::Route;
use super::start_failures::StartFailures;
use super::state::Deployment;
use super::traffic::ReadingError;

/// This many nodes read the hit rate, so that losing one leaves no gap.
const READERS: usize = 2;
const MAX_REASON_CHARS: usize = 300;

/// Who a node is, by the master's own records.
#[derive(Clone, Copy, Debug)]
pub struct NodeIdentity {
    pub job: JobId,
    pub address: IpAddr,
}

impl Deployment {
    /// Records a node's report and returns its assignment. `None` tells the node to stop.
    pub fn observe(
        &mut self,
        now: Duration,
        from: NodeIdentity,
        report: Observation,
    ) -> Option<Assignment> {
        let file = self.file_of(self.nodes.get(&from.job)?).clone();
        let node = self.nodes.get_mut(&from.job)?;
        let observed = report.components.into_iter().take(file.components.len());
        let observed: Vec<_> = observed.map(bounded).collect();
        let ports = |observed: &[Observed]| -> Vec<_> {
            observed.iter().map(|it| (it.healthy > 0).then_some(it.port)).collect()
        };
        self.changed |= node.address.is_none() || ports(&observed) != ports(&node.observed);
        (node.address, node.observed) = (Some(from.address), observed);
        (node.last_report, node.is_silent) = (now, false);
        if node.serves() && !std::mem::replace(&mut node.has_served, true) {
            (self.start_failures, self.changed) = (StartFailures::default(), true);
        }
        if node.serves() || node.last_served.is_none() {
            node.last_served = Some(now);
        }
        if let Some(host) = node.host().filter(|_| node.revision == self.revision) {
            for (at, observed) in node.observed.iter().enumerate() {
                let Some(usage) = observed.usage else { continue };
                self.loads.record(now, &file, (file.class_of(host), at), usage);
            }
        }
        if let Some(reading) = report.hit_rate.filter(|_| self.meter(from.job).is_some()) {
            let reading = match reading {
                Ok(rate) => rate.try_into().map_err(ReadingError::Invalid),
                Err(error) => Err(ReadingError::Reported(shortened(&error.to_string()))),
            };
            self.traffic.readings.insert(from.job, (now, reading));
        }
        self.assignment(from.job)
    }

    fn assignment(&self, id: JobId) -> Option<Assignment> {
        let node = self.nodes.get(&id)?;
        let file = self.file_of(node);
        let assigned = |(component, program): (usize, Program)| {
            let peer = |route: &Route| {
                let peer = self.nodes.get(&route.to).filter(|peer| !peer.is_silent)?;
                Some((peer.endpoint(component)?, route.share))
            };
            Assigned {
                program,
                instances: node.given.get(component).copied().unwrap_or(0),
                peers: node.routes.get(component).into_iter().flatten().filter_map(peer).collect(),
            }
        };
        (!matches!(node.stage, Stage::Dismissed | Stage::Cancelled)).then(|| Assignment {
            service: file.name.clone(),
            components: file.programs().enumerate().map(assigned).collect(),
            meter: self.meter(id),
            interval: self.service.traffic.interval,
            drain: file.nodes.drain,
        })
    }

    /// Nodes read the URL as the service's owner, because the master can reach what users cannot.
    fn meter(&self, id: JobId) -> Option<Meter> {
        let reports = |node: &Node| node.address.is_some() && !node.is_silent;
        let mut readers = self.active().filter(|(_, node)| reports(node)).take(READERS);
        readers.find(|(reader, _)| *reader == id)?;
        let traffic = &self.service.traffic;
        Some(Meter { url: traffic.url.clone()?, metric: traffic.metric.clone().map(|it| it.0) })
    }
}

fn bounded(observed: Observed) -> Observed {
    let is_finite = |it: &Usage| (it.busy_cores + it.memory_mib + it.network_mbit).is_finite();
    Observed {
        healthy: observed.healthy.min(MAX_INSTANCES),
        last_failure: observed.last_failure.map(|reason| shortened(&reason)),
        usage: observed.usage.filter(is_finite),
        ..observed
    }
}

fn shortened(reason: &str) -> String {
    reason.chars().filter(|c| !c.is_control()).take(MAX_REASON_CHARS).collect()
}
