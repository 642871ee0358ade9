//! Which hosts could run a job. Jobs that ask the same question share one answer.

use std::sync::Arc;

use topcluster_model::{OpenShape, Per, Shape};

use super::{Host, HostSet, Listing, Site};
use crate::{Demand, Needs};

/// Answers kept at most, so that ever new memory sizes cannot fill ours.
const MAX_ANSWERS: usize = 4096;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Question {
    needs: Arc<Needs>,
    cores_each: Option<u32>,
    open_shape: Option<OpenShape>,
    exclusive: bool,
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
    /// The least memory that an allowed host has for each of what the job counts memory by.
    pub(crate) least_memory_mib: Option<u64>,
    /// The nodes or cores that the allowed hosts have room for, and that all hosts have.
    room_up: u64,
    room_known: u64,
    /// Whether some host could give the job's likely share, as one of them must.
    has_large_host: bool,
}

/// How many nodes a job has, or cores if it leaves the nodes open.
pub(super) fn units(shape: Shape) -> u64 {
    match shape {
        Shape::Nodes { nodes: units, .. } | Shape::Cores(units) => units.into(),
    }
}

/// How many of a job's nodes or cores fit in these cores of a host.
pub(super) fn room(listing: &Listing, cores: u32, demand: &Demand) -> u64 {
    let cores = cores_with_memory(listing, demand).min(cores.into());
    match demand.shape {
        Shape::Nodes { cores_each, .. } => (cores >= cores_each.into()).into(),
        Shape::Cores(_) => cores,
    }
}

/// The same for an idle host, under whichever layout the scheduler may choose.
pub(super) fn most_room(listing: &Listing, demand: &Demand) -> u64 {
    let Some(open) = demand.open_shape else { return room(listing, listing.cores, demand) };
    let (cores, least) = (cores_with_memory(listing, demand), open.least_per_host.max(1).into());
    match demand.shape {
        Shape::Nodes { .. } => (cores >= least).into(),
        Shape::Cores(_) => cores - cores % least,
    }
}

/// Of a host's cores, those for which it has the job's memory.
fn cores_with_memory(listing: &Listing, demand: &Demand) -> u64 {
    let times = demand.memory_mib.and_then(|each| listing.memory_mib.checked_div(each));
    let cores = match demand.memory_per() {
        Per::Node => listing.cores,
        Per::Cores(cores) => cores,
    };
    times.unwrap_or(u64::MAX).saturating_mul(cores.into()).min(listing.cores.into())
}

/// The most memory that could be asked for without ruling out the job's share of this host.
fn memory_for_each(listing: &Listing, demand: &Demand) -> u64 {
    let Per::Cores(each) = demand.memory_per() else { return listing.memory_mib };
    let most = match demand.shape {
        Shape::Nodes { cores_each, .. } if !demand.exclusive => cores_each,
        _ => listing.cores,
    };
    let cores = cores_with_memory(listing, demand).min(most.into());
    listing.memory_mib / (cores / u64::from(each.max(1))).max(1)
}

impl Eligibility {
    pub(crate) fn could_ever_run(&self, shape: Shape) -> bool {
        self.has_large_host && self.room_known >= units(shape)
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
        let Demand { open_shape, exclusive, memory_mib, .. } = *demand;
        let needs = demand.needs.clone();
        let question = Question { needs, cores_each, open_shape, exclusive, memory_mib };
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
