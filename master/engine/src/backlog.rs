//! The requests that wait in the engine until their placeholders may be submitted.

use rustc_hash::FxHashMap;
use topcluster_model::Name;

use crate::lanes::{Lanes, Turn};
use crate::{AllocationId, Request, Time};

/// Why a request whose turn has come still waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Too few of the hosts that could run the job are up.
    Hosts,
    /// The scheduler takes no more jobs from the request's lane, and gave this reason.
    QueueFull(Name),
}

/// A withdrawn request leaves its turn behind, which is dropped when it comes.
#[derive(Default)]
pub(crate) struct Backlog {
    pub(crate) requests: FxHashMap<AllocationId, (Request, Option<Wait>)>,
    pub(crate) lanes: Lanes,
    pub(crate) paused: bool,
    pub(crate) short_of_hosts: Vec<(Name, Turn)>,
    /// The lanes from which the scheduler takes no more for now, with its reason and their turns.
    pub(crate) over_limit: FxHashMap<Name, (Name, Vec<Turn>)>,
    /// The first and the latest refusal, in lanes whose owner had no placeholder that could make room.
    pub(crate) refused_while_empty: FxHashMap<Name, (Time, Time)>,
}

impl Backlog {
    pub(crate) fn retry_lane(&mut self, lane: &Name) {
        for turn in self.over_limit.remove(lane).into_iter().flat_map(|(_, turns)| turns) {
            self.lanes.push(lane, turn);
        }
    }

    pub(crate) fn retry_short_of_hosts(&mut self) {
        for (lane, turn) in self.short_of_hosts.drain(..) {
            self.lanes.push(&lane, turn);
        }
    }
}
