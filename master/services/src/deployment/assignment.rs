//! A node's report, and the reply to it. The node's words are its owner's, who may say anything.

use std::time::Duration;

use topcluster_model::JobId;
use topcluster_model::service::{
    Assigned, Assignment, MAX_INSTANCES, Meter, Observation, Observed, Program,
};

use super::member::{Member, Stage};
use super::roster::Setbacks;
use super::routing::Route;
use super::{Deployment, Speaker};

/// So many nodes read the hit rate, so that the loss of one leaves no gap.
const READERS: usize = 2;
const MAX_REASON_CHARS: usize = 300;

impl Deployment {
    /// Nothing tells the node to stop.
    pub fn hear(&mut self, now: Duration, node: Speaker, said: Observation) -> Option<Assignment> {
        let file = self.file_of(self.members.get(&node.job)?).clone();
        let member = self.members.get_mut(&node.job)?;
        let observed = said.components.into_iter().take(file.components.len());
        let observed: Vec<_> = observed.map(bounded).collect();
        let ports = |observed: &[Observed]| -> Vec<_> {
            observed.iter().map(|it| (it.healthy > 0).then_some(it.port)).collect()
        };
        self.changed |= member.address.is_none() || ports(&observed) != ports(&member.observed);
        (member.address, member.observed) = (Some(node.address), observed);
        (member.heard, member.is_silent) = (now, false);
        if member.serves() && !std::mem::replace(&mut member.has_served, true) {
            (self.setbacks, self.changed) = (Setbacks::default(), true);
        }
        if member.serves() || member.last_served.is_none() {
            member.last_served = Some(now);
        }
        if let Some(host) = member.host().filter(|_| member.revision == self.revision) {
            let usages =
                member.observed.iter().enumerate().filter_map(|(at, it)| Some((at, it.usage?)));
            usages.for_each(|(at, usage)| {
                self.loads.note(now, &file, (file.class_of(host), at), usage)
            });
        }
        if let Some(reading) = said.hit_rate.filter(|_| self.meter(node.job).is_some()) {
            let reading = reading.and_then(TryInto::try_into).map_err(|reason| shortened(&reason));
            self.traffic.read(now, node.job, reading);
        }
        self.assignment(node.job)
    }

    fn assignment(&self, id: JobId) -> Option<Assignment> {
        let member = self.members.get(&id)?;
        let file = self.file_of(member);
        let assigned = |(component, program): (usize, Program)| {
            let peer = |route: &Route| {
                let peer = self.members.get(&route.to).filter(|peer| !peer.is_silent)?;
                Some((peer.endpoint(component)?, route.share))
            };
            Assigned {
                program,
                instances: member.given.get(component).copied().unwrap_or(0),
                peers: member
                    .routes
                    .get(component)
                    .into_iter()
                    .flatten()
                    .filter_map(peer)
                    .collect(),
            }
        };
        (!matches!(member.stage, Stage::Dismissed | Stage::Cancelled)).then(|| Assignment {
            service: file.name.clone(),
            components: file.programs().enumerate().map(assigned).collect(),
            meter: self.meter(id),
            interval: self.service.traffic.interval,
            drain: file.nodes.drain,
        })
    }

    /// A node reads the URL, as the service's owner. The master can reach what users cannot.
    fn meter(&self, id: JobId) -> Option<Meter> {
        let reports = |member: &Member| member.address.is_some() && !member.is_silent;
        self.active()
            .filter(|(_, it)| reports(it))
            .take(READERS)
            .find(|(reader, _)| *reader == id)?;
        let traffic = &self.service.traffic;
        Some(Meter { url: traffic.url.clone()?, metric: traffic.metric.clone().map(|it| it.0) })
    }
}

fn bounded(observed: Observed) -> Observed {
    Observed {
        healthy: observed.healthy.min(MAX_INSTANCES),
        last_failure: observed.last_failure.map(|reason| shortened(&reason)),
        usage: observed
            .usage
            .filter(|it| (it.busy_cores + it.memory_mib + it.network_mbit).is_finite()),
        ..observed
    }
}

fn shortened(reason: &str) -> String {
    reason.chars().filter(|c| !c.is_control()).take(MAX_REASON_CHARS).collect()
}
