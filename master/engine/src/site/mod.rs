//! The site's hosts: what they are, which could run a job, and which it should prefer.

mod candidates;
mod eligibility;
mod host;
mod host_set;
mod locality;
mod outlook;
mod patience;
mod ranking;
mod refusal;
mod suitable;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

pub(crate) use eligibility::Eligibility;
pub use host::{Host, HostFacts, HostId, Image, Listing, Queue};
pub(crate) use host_set::HostIndex;
pub use host_set::{HostChoice, HostSet};
pub use locality::Locality;
pub(crate) use patience::PassedOver;
pub use refusal::Refusal;

use crate::{Demand, Name, Needs, Platform};

#[derive(Default)]
pub(crate) struct Site {
    hosts: Vec<Host>,
    by_name: FxHashMap<Name, HostId>,
    pub(crate) queues: Vec<Queue>,
    /// Hosts with at least 1, 2, 4 and so on cores that none of our holds has. The site's other
    /// jobs are unknown to us.
    with_free_cores: [HostSet; 9],
    /// By the digest of an application under the site prefix.
    pub(crate) with_app: HostIndex,
    groups: locality::Groups,
    outlook: outlook::Outlook,
    /// Every group to which an image has been restricted.
    pub(crate) image_groups: BTreeSet<Name>,
    eligibility: FxHashMap<eligibility::Question, Arc<Eligibility>>,
}

impl Site {
    pub(crate) fn id_of(&self, name: &str) -> Option<HostId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn host_count(&self) -> usize {
        self.hosts.len()
    }

    pub(crate) fn knows(&self, id: HostId) -> bool {
        (id.0 as usize) < self.hosts.len()
    }

    /// Ids are given out in order, so stored hosts get theirs back when added in that order.
    pub(crate) fn add(&mut self, host: Host) -> HostId {
        let id = HostId(self.hosts.len() as u32);
        self.by_name.insert(host.name.clone(), id);
        for app in &host.installed {
            self.with_app.set(&app.digest, id, true);
        }
        self.hosts.push(host);
        self.host_changed(id);
        id
    }

    pub(crate) fn host(&self, id: HostId) -> &Host {
        &self.hosts[id.0 as usize]
    }

    pub(crate) fn host_mut(&mut self, id: HostId) -> &mut Host {
        &mut self.hosts[id.0 as usize]
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = (HostId, &Host)> + Clone {
        (0..).map(HostId).zip(&self.hosts)
    }

    /// To be called when a host's listing, facts or availability have changed.
    pub(crate) fn host_changed(&mut self, id: HostId) {
        self.eligibility.clear();
        let images = self.hosts[id.0 as usize].facts.iter().flat_map(|facts| &facts.images);
        self.image_groups.extend(images.flat_map(|image| &image.groups).cloned());
        self.hold_cores(id, 0);
    }

    pub(crate) fn hold_cores(&mut self, id: HostId, change: i64) {
        let host = self.host_mut(id);
        host.held_cores = (i64::from(host.held_cores) + change).try_into().unwrap_or(0);
        let free = host.free_cores();
        for (power, hosts) in self.with_free_cores.iter_mut().enumerate() {
            hosts.set(id, free >> power > 0);
        }
    }

    /// All hosts with this many free cores, and perhaps some with fewer.
    fn likely_to_fit(&self, cores: u32) -> &HostSet {
        let power = cores.max(1).ilog2() as usize;
        &self.with_free_cores[power.min(self.with_free_cores.len() - 1)]
    }

    /// The named queues, or the default one. None if the site lacks any of those named.
    pub(crate) fn queues_of<'a>(&'a self, needs: &'a Needs) -> impl Iterator<Item = &'a Queue> {
        let count = match &needs.queue {
            None => 1,
            Some(_) if self.unknown_queue(needs).is_some() => 0,
            Some(_) => self.queues.len(),
        };
        let is_named = |queue: &&Queue| {
            needs.queue.as_ref().is_none_or(|names| names.split(',').any(|it| it == &*queue.name))
        };
        self.queues.iter().take(count).filter(is_named)
    }

    fn unknown_queue<'a>(&self, needs: &'a Needs) -> Option<&'a str> {
        let mut names = needs.queue.as_ref()?.split(',');
        names.find(|name| !self.queues.iter().any(|queue| *queue.name == **name))
    }

    /// The most time that can be asked for without losing a queue in which the job itself fits.
    pub(crate) fn max_wall_time(&self, demand: &Demand) -> Option<Duration> {
        let limits = self.queues_of(&demand.needs).filter_map(|queue| queue.max_wall_time);
        limits.filter(|most| demand.wall_time.is_none_or(|own| own <= *most)).min()
    }

    pub(crate) fn platforms(&self) -> BTreeSet<Platform> {
        let facts = self.hosts.iter().filter_map(|host| host.facts.as_ref());
        facts.flat_map(|facts| facts.systems().map(|os| facts.platform(os))).collect()
    }
}
