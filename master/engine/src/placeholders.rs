//! Indexes of our jobs in the scheduler.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use topcluster_model::Name;

use crate::lanes::Turn;
use crate::{AllocationId, HostId, Time};

#[derive(Default)]
pub(crate) struct Placeholders {
    /// The users who may have a placeholder.
    pub(crate) owners: FxHashMap<Name, Owner>,
    /// The placeholders at which no keeper has arrived.
    pub(crate) pending: BTreeSet<Turn>,
    /// The allocations whose submission has not been answered.
    pub(crate) submitting: FxHashSet<AllocationId>,
    /// By the scheduler's id for a placeholder or an inner job.
    pub(crate) by_id: FxHashMap<Name, AllocationId>,
    /// Cores were taken or given back since the head of the queue was last looked at.
    pub(crate) preferences_stale: bool,
    /// Empty except while the head of the queue is being steered.
    pub(crate) foreseen: Vec<ForeseenStart>,
    /// When the scheduler was last asked for its hosts.
    pub(crate) listed: Time,
    /// When it last answered that.
    pub(crate) listing_heard: Time,
}

/// The cores that a placeholder is about to get, and when it should give them back.
pub(crate) struct ForeseenStart {
    pub(crate) shares: Vec<(HostId, u32)>,
    pub(crate) end: Option<Time>,
}

#[derive(Default)]
pub(crate) struct Owner {
    /// The allocations whose placeholder may exist, by its mark.
    pub(crate) open: BTreeMap<AllocationId, AllocationId>,
    pub(crate) last_active: Time,
    /// The jobs that have our mark and no allocation, and when each was first seen.
    pub(crate) strays: FxHashMap<String, Time>,
    /// Whether a lane has the job that the scheduler starts next. Absent if it did not say.
    pub(crate) is_next: FxHashMap<Name, bool>,
}
