//! Snapshots of a simulation, and whether two of them show a loop repeating itself.

use super::process::Progress;
use super::time::{Ticks, seconds};

const FEWEST_TURNS_LEFT: u64 = 3;

/// Takes a snapshot whenever one rank has done some more turns of one loop.
#[derive(Default)]
pub(super) struct Sampler {
    pub(super) rank: Option<usize>,
    /// Snapshots are 2^sparseness turns apart.
    pub(super) sparseness: u32,
    pub(super) turns: u64,
    pub(super) last_work: u64,
    pub(super) earlier: Option<Snapshot>,
    pub(super) compared: u64,
    pub(super) patience: u64,
}

impl Sampler {
    pub(super) fn wants_state(&mut self, rank: usize, turns_left: u64) -> bool {
        if turns_left < FEWEST_TURNS_LEFT || *self.rank.get_or_insert(rank) != rank {
            return false;
        }
        self.turns += 1;
        self.turns.trailing_zeros() >= self.sparseness
    }

    pub(super) fn release(&mut self, rank: usize) {
        if self.rank == Some(rank) {
            *self = Self::default();
        }
    }
}

#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) now: Ticks,
    pub(super) skipped: f64,
    /// All that must recur exactly.
    pub(super) words: Vec<u64>,
    /// How long each message has to go in its stage.
    pub(super) messages: Vec<Ticks>,
    /// Each rank's interactions, and how long it has to compute.
    pub(super) ranks: Vec<(u64, Ticks)>,
    /// The progress of every loop of every rank.
    pub(super) turns: Vec<Progress>,
}

impl Snapshot {
    pub(super) fn since(&self, earlier: &Self) -> f64 {
        seconds(self.now - earlier.now) + (self.skipped - earlier.skipped)
    }

    /// Such a rank takes no part in the period, and skipping brings its end closer.
    pub(super) fn is_in_one_computation(&self, earlier: &Self, rank: usize) -> bool {
        self.ranks[rank].1 > 0 && self.ranks[rank].0 == earlier.ranks[rank].0
    }
}

/// How often what happened between the two states will happen again, if they are alike.
pub(super) fn repeats(earlier: &Snapshot, state: &Snapshot, tolerance: f64) -> Option<u64> {
    let period = state.since(earlier);
    let is_close = |a: Ticks, b: Ticks| seconds(a.abs_diff(b)) <= period * tolerance;
    let mut messages = earlier.messages.iter().zip(&state.messages);
    if earlier.words != state.words || !messages.all(|(a, b)| is_close(*a, *b)) {
        return None;
    }
    let mut repeats = u64::MAX;
    for (rank, ((_, before), (_, busy))) in earlier.ranks.iter().zip(&state.ranks).enumerate() {
        if state.is_in_one_computation(earlier, rank) {
            repeats = repeats.min((seconds(*busy) / period) as u64);
        } else if !is_close(*before, *busy) {
            return None;
        }
    }
    for (before, turns) in earlier.turns.iter().zip(&state.turns) {
        if (before.done, before.count) == (turns.done, turns.count) {
            continue;
        }
        let progress = turns.done.checked_sub(before.done)?;
        if before.entry != turns.entry || progress.checked_rem(turns.period)? != 0 {
            return None;
        }
        repeats = repeats.min((turns.count - turns.done - 1) / progress);
    }
    (repeats < u64::MAX).then_some(repeats)
}
