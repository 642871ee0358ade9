//! Which hosts could run a job. Jobs that ask the same question share one answer.

use std::sync::Arc;

use topcluster_model::Shape;

use super::{Host, HostSet, Listing, Site};
use crate::{Demand, Needs};

/// Answers kept at most, so that ever new memory sizes cannot fill ours.
const MAX_ANSWERS: usize = 4096;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Question {
    needs: Arc<Needs>,
    cores_each: Option<u32>,
    memory_mib: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Eligibility {
    /// The first asker's copy, for the others to share.
    pub(crate) needs: Arc<Needs>,
    /// Those that are up. The next two are subsets.
    pub(crate) allowed: Arc<HostSet>,
    pub(crate) physical: HostSet,
    /// Those with nothing to install, because the admin has done it or the job needs nothing.
    pub(crate) equipped: HostSet,
    /// The least memory that an allowed host has for each node or core of the job.
    pub(crate) least_memory_mib: Option<u64>,
    /// The nodes or cores that the allowed hosts have room for, and that all hosts have.
    room_up: u64,
    room_known: u64,
}

/// How many of the things that `Demand::memory_mib` counts by a job has: nodes, or cores.
pub(super) fn units(shape: Shape) -> u64 {
    match shape {
        Shape::Nodes { nodes: units, .. } | Shape::Cores(units) => units.into(),
    }
}

/// How many of a job's nodes or cores fit in these cores of a host.
pub(super) fn room(listing: &Listing, cores: u32, shape: Shape, memory_mib: Option<u64>) -> u64 {
    let by_cores = match shape {
        Shape::Nodes { cores_each, .. } => (cores >= cores_each).into(),
        Shape::Cores(_) => u64::from(cores),
    };
    let by_memory = memory_mib.and_then(|each| listing.memory_mib.checked_div(each));
    by_cores.min(by_memory.unwrap_or(u64::MAX))
}

impl Eligibility {
    pub(crate) fn could_ever_run(&self, shape: Shape) -> bool {
        self.room_known >= units(shape)
    }

    pub(crate) fn could_run_now(&self, shape: Shape) -> bool {
        self.room_up >= units(shape)
    }

    pub(crate) fn may_need_vms(&self) -> bool {
        !self.allowed.is_subset(&self.physical)
    }
}

impl Site {
    pub(crate) fn eligibility(&mut self, demand: &Demand) -> Arc<Eligibility> {
        let cores_each = match demand.shape {
            Shape::Nodes { cores_each, .. } => Some(cores_each),
            Shape::Cores(_) => None,
        };
        let question =
            Question { needs: demand.needs.clone(), cores_each, memory_mib: demand.memory_mib };
        if let Some(answer) = self.eligibility.get(&question) {
            return answer.clone();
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
            let room = room(listing, listing.cores, demand.shape, demand.memory_mib);
            answer.room_known += room;
            if room == 0 || !host.is_available() || !host.health.serves(image) {
                continue;
            }
            answer.room_up += room;
            let memory_mib = listing.memory_mib / room;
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
        self.queue(needs.queue.as_ref()).is_some_and(|queue| listing.queues.contains(&queue.name))
            && needs.hosts.as_ref().is_none_or(|names| names.contains(&host.name))
            && needs.architecture.as_ref().is_none_or(|wanted| *wanted == facts.architecture)
    }
}
