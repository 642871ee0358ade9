//! One rank's state.

use super::Ticks;
use crate::model::{Group, Program, RANK};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Running,
    Computing {
        until: Ticks,
    },
    /// For every group, if none is named.
    Waiting(Option<Group>),
    Ended,
}

pub(super) struct Process {
    pub(super) host: usize,
    /// How long a second of the model's computation takes here.
    pub(super) pace: f64,
    pub(super) state: State,
    /// The instruction to execute, and how far it has come if it is a collective.
    pub(super) next: usize,
    pub(super) round: u32,
    /// Of the last operation that could block.
    pub(super) line: u32,
    pub(super) returns: Vec<usize>,
    pub(super) slots: Vec<f64>,
    /// By loop.
    pub(super) turns: Vec<Turns>,
    /// Unfinished sends and receives, by group.
    pub(super) pending: Vec<u32>,
    /// Computation that the clock has yet to be charged with. It is put off until it can matter to
    /// another rank, so that a run of blocks costs one event.
    pub(super) owed: f64,
    /// Counts what the rank did that involved the clock or another rank.
    pub(super) interactions: u64,
}

/// A rank's progress through a loop; all zero outside it.
#[derive(Clone, Copy, Default)]
pub(super) struct Turns {
    /// Tells one execution of the loop from another.
    pub(super) entry: u64,
    pub(super) done: u64,
    pub(super) count: u64,
    /// After how many turns the index has the same effect again; 0 if it never has.
    pub(super) period: u64,
    /// The rank's `interactions` and `owed` when the current period began.
    pub(super) mark: (u64, f64),
}

impl Process {
    pub(super) fn new(
        program: &Program,
        slots: &[f64],
        rank: usize,
        host: usize,
        pace: f64,
    ) -> Self {
        let mut slots = slots.to_vec();
        slots[RANK] = rank as f64;
        Self {
            host,
            pace,
            state: State::Running,
            next: 0,
            round: 0,
            line: 0,
            returns: Vec::new(),
            slots,
            turns: vec![Turns::default(); program.loops.len()],
            pending: vec![0; program.groups],
            owed: 0.0,
            interactions: 0,
        }
    }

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
