//! Which hosts could run a job. Jobs that ask the same question share one answer.

use std::sync::Arc;

use topcluster_model::{OpenShape, Per, SchedulerHost, Shape};

use crate::{Demand, HostSet, Needs};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct EligibilityKey {
    pub(super) needs: Arc<Needs>,
    pub(super) cores_each: Option<u32>,
    pub(super) open_shape: Option<OpenShape>,
    pub(super) exclusive: bool,
    pub(super) memory_mib: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Eligibility {
    /// The copy of the first job that asked, which later jobs share.
    pub(crate) needs: Arc<Needs>,
    /// The suitable hosts that are up. The next two sets are subsets of it.
    pub(crate) allowed: Arc<HostSet>,
    pub(crate) physical: HostSet,
    /// The hosts with nothing to install, because the admin has done it or the job needs nothing.
    pub(crate) equipped: HostSet,
    /// The least memory that an allowed host has, per node or per core as the job counts it.
    pub(crate) least_memory_mib: Option<u64>,
    /// The nodes or cores that the allowed hosts have room for, and that all hosts have.
    pub(super) room_up: u64,
    pub(super) room_known: u64,
    /// Whether some host could give the job's likely share, as one of them must.
    pub(super) has_large_host: bool,
}

/// How many nodes a job has, or cores if it leaves the nodes open.
pub(crate) fn units(shape: Shape) -> u64 {
    match shape {
        Shape::Nodes { nodes: units, .. } | Shape::Cores(units) => units.into(),
    }
}

/// How many of a job's nodes or cores fit in these cores of a host.
pub(crate) fn room(listing: &SchedulerHost, cores: u32, demand: &Demand) -> u64 {
    let cores = cores_with_memory(listing, demand).min(cores.into());
    match demand.shape {
        Shape::Nodes { cores_each, .. } => (cores >= cores_each.into()).into(),
        Shape::Cores(_) => cores,
    }
}

/// How many fit on an idle host, under whichever layout the scheduler may choose.
pub(super) fn most_room(listing: &SchedulerHost, demand: &Demand) -> u64 {
    let Some(open) = demand.open_shape else { return room(listing, listing.cores, demand) };
    let (cores, least) = (cores_with_memory(listing, demand), open.least_per_host.max(1).into());
    match demand.shape {
        Shape::Nodes { .. } => (cores >= least).into(),
        Shape::Cores(_) => cores - cores % least,
    }
}

/// Of a host's cores, those for which it has the job's memory.
fn cores_with_memory(listing: &SchedulerHost, demand: &Demand) -> u64 {
    let times = demand.memory_mib.and_then(|each| listing.memory_mib.checked_div(each));
    let cores = match demand.memory_per() {
        Per::Node => listing.cores,
        Per::Cores(cores) => cores,
    };
    times.unwrap_or(u64::MAX).saturating_mul(cores.into()).min(listing.cores.into())
}

/// The most memory that could be asked for without ruling out the job's share of this host.
pub(super) fn memory_for_each(listing: &SchedulerHost, demand: &Demand) -> u64 {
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
