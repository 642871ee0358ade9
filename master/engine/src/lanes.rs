//! Whose job goes to the scheduler next.
//!
//! Lanes take turns. While there is room under the cap on pending placeholders, any lane may use it. At the
//! cap, a lane still gets an equal share of it, so that one which filled it stops no other.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use topcluster_model::Name;

use crate::{Allocation, AllocationId};

/// A request's place in its lane. An urgent one goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    is_ordinary: bool,
    pub(crate) id: AllocationId,
}

impl Turn {
    pub(crate) fn new(id: AllocationId, urgent: bool) -> Self {
        Self { is_ordinary: !urgent, id }
    }
}

impl Allocation {
    pub(crate) fn turn(&self) -> Turn {
        Turn::new(self.id, self.urgent)
    }
}

#[derive(Default)]
struct Lane {
    ready: BTreeSet<Turn>,
    pending: usize,
}

#[derive(Default)]
pub(crate) struct Lanes {
    /// The lanes with a job that is ready or pending.
    lanes: FxHashMap<Name, Lane>,
    /// Each lane with a ready job is in one of these two.
    rotation: VecDeque<Name>,
    at_their_share: Vec<Name>,
}

impl Lanes {
    pub(crate) fn push(&mut self, name: &Name, turn: Turn) {
        let lane = self.lanes.entry(name.clone()).or_default();
        if lane.ready.is_empty() {
            self.rotation.push_back(name.clone());
        }
        lane.ready.insert(turn);
    }

    pub(crate) fn pop(&mut self, pending: usize, cap: usize) -> Option<Turn> {
        loop {
            let name = self.rotation.pop_front()?;
            let share = cap.div_ceil(self.lanes.len().max(1));
            let lane = self.lanes.get_mut(&name)?;
            if pending >= cap && lane.pending >= share {
                self.at_their_share.push(name);
                continue;
            }
            let turn = lane.ready.pop_first();
            match lane.ready.is_empty() {
                true => self.drop_if_empty(&name),
                false => self.rotation.push_back(name),
            }
            return turn;
        }
    }

    pub(crate) fn add_pending(&mut self, name: &Name) {
        self.lanes.entry(name.clone()).or_default().pending += 1;
    }

    pub(crate) fn remove_pending(&mut self, name: &Name) {
        let Some(lane) = self.lanes.get_mut(name) else { return };
        lane.pending -= 1;
        self.drop_if_empty(name);
        self.rotation.extend(self.at_their_share.drain(..));
    }

    fn drop_if_empty(&mut self, name: &Name) {
        if self.lanes.get(name).is_some_and(|lane| lane.ready.is_empty() && lane.pending == 0) {
            self.lanes.remove(name);
        }
    }
}
