//! All hosts and queues, with indexes that spare most decisions a scan of them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_addl::Platform;
use topcluster_model::{Name, SchedulerQueue, Shape};

use super::eligibility::{EligibilityKey, memory_for_each, most_room, room};
use super::groups::Groups;
use super::run_times::RunTimes;
use super::{Eligibility, HostIndex};
use crate::{Demand, Host, HostId, HostSet, Needs};

/// At most this many answers are kept, so that ever new demands cannot fill the master's memory.
const MAX_ANSWERS: usize = 4096;

#[derive(Default)]
pub(crate) struct Cluster {
    hosts: Vec<Host>,
    by_name: FxHashMap<Name, HostId>,
    pub(crate) queues: Vec<SchedulerQueue>,
    /// Hosts with at least 1, 2, 4 and so on cores that none of our allocations has. The site's other
    /// jobs are unknown to us.
    with_free_cores: [HostSet; 9],
    /// By the digest of an application under the site prefix.
    pub(crate) with_app: HostIndex,
    pub(crate) groups: Groups,
    pub(crate) run_times: RunTimes,
    /// Every group to which an image has been restricted.
    pub(crate) image_groups: BTreeSet<Name>,
    eligibility: FxHashMap<EligibilityKey, Arc<Eligibility>>,
    /// A new job asks the same several times, and comparing shared needs costs less than hashing them.
    latest_answer: Option<(EligibilityKey, Arc<Eligibility>)>,
}

impl Cluster {
    pub(crate) fn id_of(&self, name: &str) -> Option<HostId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn host_count(&self) -> usize {
        self.hosts.len()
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
        self.latest_answer = None;
        let images = self.hosts[id.0 as usize].facts.iter().flat_map(|facts| &facts.images);
        self.image_groups.extend(images.flat_map(|image| &image.groups).cloned());
        self.book_cores(id, 0);
    }

    pub(crate) fn book_cores(&mut self, id: HostId, change: i64) {
        let host = self.host_mut(id);
        host.allocated_cores = (i64::from(host.allocated_cores) + change).try_into().unwrap_or(0);
        let free = host.free_cores();
        for (power, hosts) in self.with_free_cores.iter_mut().enumerate() {
            hosts.set(id, free >> power > 0);
        }
    }

    /// All hosts with this many free cores, and perhaps some with fewer.
    pub(crate) fn likely_to_fit(&self, cores: u32) -> &HostSet {
        let power = cores.max(1).ilog2() as usize;
        &self.with_free_cores[power.min(self.with_free_cores.len() - 1)]
    }

    /// Gives the named queues or the default one, and none at all if a name is unknown.
    pub(crate) fn queues_of<'a>(
        &'a self,
        needs: &'a Needs,
    ) -> impl Iterator<Item = &'a SchedulerQueue> {
        let count = match &needs.queue {
            None => 1,
            Some(_) if self.unknown_queue(needs).is_some() => 0,
            Some(_) => self.queues.len(),
        };
        let is_named = |queue: &&SchedulerQueue| {
            needs.queue.as_ref().is_none_or(|names| names.split(',').any(|it| it == &*queue.name))
        };
        self.queues.iter().take(count).filter(is_named)
    }

    pub(super) fn unknown_queue<'a>(&self, needs: &'a Needs) -> Option<&'a str> {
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

    pub(crate) fn eligibility(&mut self, demand: &Demand) -> Arc<Eligibility> {
        let cores_each = match demand.shape {
            Shape::Nodes { cores_each, .. } => Some(cores_each),
            Shape::Cores(_) => None,
        };
        let Demand { open_shape, exclusive, memory_mib, .. } = *demand;
        let needs = demand.needs.clone();
        let question = EligibilityKey { needs, cores_each, open_shape, exclusive, memory_mib };
        if let Some((_, answer)) = self.latest_answer.as_ref().filter(|it| it.0 == question) {
            return answer.clone();
        }
        if let Some(answer) = self.eligibility.get(&question) {
            return self.latest_answer.insert((question, answer.clone())).1.clone();
        }
        if self.eligibility.len() >= MAX_ANSWERS {
            self.eligibility.clear();
        }
        let answer = Arc::new(self.survey(demand));
        self.eligibility.insert(question, answer.clone());
        answer
    }

    fn survey(&self, demand: &Demand) -> Eligibility {
        let needs = &demand.needs;
        let mut answer = Eligibility { needs: needs.clone(), ..Eligibility::default() };
        let mut allowed = HostSet::default();
        for (id, host) in self.hosts().filter(|(_, host)| self.is_addressed(host, needs)) {
            let (Some(listing), Some(facts)) = (&host.listing, &host.facts) else { continue };
            let Some((_, image)) = facts.place(needs) else { continue };
            answer.has_large_host |= room(listing, listing.cores, demand) > 0;
            let room = most_room(listing, demand);
            answer.room_known += room;
            if room == 0 || !host.is_available() || !host.health.serves(image) {
                continue;
            }
            answer.room_up += room;
            let memory_mib = memory_for_each(listing, demand);
            answer.least_memory_mib =
                Some(answer.least_memory_mib.map_or(memory_mib, |least| least.min(memory_mib)));
            allowed.set(id, true);
            answer.physical.set(id, image.is_none());
            answer.equipped.set(id, image.is_none() && facts.to_install(needs).is_empty());
        }
        Eligibility { allowed: Arc::new(allowed), ..answer }
    }

    /// Whether the host is in the job's queue, among its named hosts and of its architecture.
    pub(super) fn is_addressed(&self, host: &Host, needs: &Needs) -> bool {
        let (Some(listing), Some(facts)) = (&host.listing, &host.facts) else { return false };
        self.queues_of(needs).any(|queue| listing.queues.contains(&queue.name))
            && needs.hosts.as_ref().is_none_or(|names| names.contains(&host.name))
            && needs.architecture.as_ref().is_none_or(|wanted| *wanted == facts.architecture)
    }
}
