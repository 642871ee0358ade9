//! The state of a running simulation.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use super::flows::Flows;
use super::mailboxes::Traffic;
use super::process::{Process, State};
use super::snapshot::Sampler;
use super::time::Ticks;
use crate::error::{Cause, Error, Result};
use crate::model::Program;
use crate::network::Network;

const WORK_BETWEEN_CLOCK_READS: u64 = 1 << 13;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub give_up_at: Option<Instant>,
    /// Turns off the skipping of regular loops, in order to check it.
    pub every_turn: bool,
}

impl Options {
    pub(crate) fn within(budget: Duration) -> Self {
        Self { give_up_at: Instant::now().checked_add(budget), every_turn: false }
    }

    pub(crate) fn check_clock(self) -> Result<()> {
        match self.give_up_at {
            Some(limit) if Instant::now() >= limit => Err(Cause::OutOfTime.at(0)),
            _ => Ok(()),
        }
    }
}

/// Messages are ordered by sender and serial number, so that ties are always broken alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    LatencyOver { from: u32, serial: u64, message: u32 },
    Computed { rank: u32 },
}

pub(super) struct Simulator<'a> {
    pub(super) program: &'a Program,
    pub(super) network: &'a Network,
    pub(super) options: Options,
    pub(super) processes: Vec<Process>,
    pub(super) ready: VecDeque<usize>,
    pub(super) events: BinaryHeap<Reverse<(Ticks, Event)>>,
    pub(super) traffic: Traffic,
    pub(super) flows: Flows,
    pub(super) samplers: Vec<Sampler>,
    /// The loops whose sampler wants a snapshot at the end of this instant.
    pub(super) due: Vec<usize>,
    pub(super) now: Ticks,
    /// Seconds that were skipped, and that `now` leaves out.
    pub(super) skipped: f64,
    pub(super) work: u64,
    pub(super) next_clock_read: u64,
}

impl Simulator<'_> {
    pub(super) fn blame(&self, rank: usize, cause: Cause, line: u32) -> Error {
        let processes = self.processes.len() as u32;
        Cause::InRank { processes, rank: rank as u32, cause: cause.into() }.at(line)
    }

    pub(super) fn wake(&mut self, rank: usize) {
        self.processes[rank].state = State::Running;
        self.ready.push_back(rank);
    }

    pub(super) fn count_work(&mut self) -> Result<()> {
        self.work += 1;
        if self.work >= self.next_clock_read {
            self.next_clock_read = self.work + WORK_BETWEEN_CLOCK_READS;
            self.options.check_clock()?;
        }
        Ok(())
    }
}
