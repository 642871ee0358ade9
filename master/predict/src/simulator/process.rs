//! One rank's state.

use super::time::Ticks;
use crate::model::Group;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Running,
    Computing {
        until: Ticks,
    },
    /// Waits for one group, or for all groups if none is named.
    Waiting(Option<Group>),
    Ended,
}

#[derive(Default)]
pub(super) struct Process {
    pub(super) host: usize,
    /// How long a second of the model's computation takes here.
    pub(super) slowdown: f64,
    pub(super) state: State,
    /// The instruction to execute, and how far it has come if it is a collective.
    pub(super) next: usize,
    pub(super) round: u32,
    /// The line of the last operation that could block.
    pub(super) line: u32,
    pub(super) returns: Vec<usize>,
    pub(super) slots: Vec<f64>,
    pub(super) turns: Vec<Progress>,
    /// Unfinished sends and receives, by group.
    pub(super) pending: Vec<u32>,
    /// Computation that the clock has yet to be charged with. It is put off until it can matter to
    /// another rank, so that a run of blocks costs one event.
    pub(super) deferred: f64,
    /// Counts what the rank did that involved the clock or another rank.
    pub(super) interactions: u64,
}

/// A rank's progress through a loop; all zero outside it.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// Tells one execution of the loop from another.
    pub(super) entry: u64,
    pub(super) done: u64,
    pub(super) count: u64,
    /// After how many turns the index has the same effect again; 0 if it never has.
    pub(super) period: u64,
    /// The rank's `interactions` and `deferred` when the current period began.
    pub(super) mark: (u64, f64),
}

impl Process {
    pub(super) fn has_pending(&self, group: Option<Group>) -> bool {
        match group {
            Some(group) => self.pending[group] > 0,
            None => self.pending.iter().any(|count| *count > 0),
        }
    }

    pub(super) fn wait(&mut self, group: Option<Group>) {
        if self.has_pending(group) {
            self.state = State::Waiting(group);
        }
    }
}
