//! The simulator's main loop.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::flows::Flows;
use super::mailboxes::Traffic;
use super::process::{Process, Progress};
use super::snapshot::Sampler;
use super::state::{Event, Options, Simulator};
use super::time::{HORIZON, seconds};
use crate::error::{Cause, Result};
use crate::model::{Model, RANK};
use crate::network::Network;

pub(crate) const MAX_PROCESSES: u32 = 16_384;
const MAX_VARIABLES_IN_ALL: usize = 1_000_000;

/// A host's part in a job. Ranks fill the shares in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Share {
    /// The index in `Network::hosts`.
    pub host: usize,
    pub processes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Simulation {
    /// The time until the last rank ends.
    pub seconds: f64,
    /// The cost of the simulation, in instructions and events.
    pub work: u64,
}

pub fn simulate(
    model: &Model,
    network: &Network,
    shares: &[Share],
    options: Options,
) -> Result<Simulation> {
    let size = shares.iter().fold(0, |sum: u32, share| sum.saturating_add(share.processes));
    if size > MAX_PROCESSES {
        return Err(Cause::limit("the number of processes", MAX_PROCESSES as usize).at(0));
    }
    if !model.admits(size) {
        return Err(Cause::RuledOut(size).at(0));
    }
    let program = &*model.program;
    if size as usize * program.slots > MAX_VARIABLES_IN_ALL {
        let what = "the number of variables and loops in all processes together";
        return Err(Cause::limit(what, MAX_VARIABLES_IN_ALL).at(0));
    }
    let slots = model.slots(size);
    let places = shares.iter().flat_map(|share| {
        let slowdown = model.scale / network.speed(share.host, share.processes);
        (0..share.processes).map(move |_| (share.host, slowdown))
    });
    let process = |(rank, (host, slowdown))| {
        let mut slots = slots.clone();
        slots[RANK] = rank as f64;
        let turns = vec![Progress::default(); program.loops.len()];
        let pending = vec![0; program.groups];
        Process { host, slowdown, slots, turns, pending, ..Process::default() }
    };
    let simulator = Simulator {
        program,
        network,
        options,
        processes: places.enumerate().map(process).collect(),
        ready: (0..size as usize).collect(),
        events: BinaryHeap::new(),
        traffic: Traffic::new(size as usize),
        flows: Flows::default(),
        samplers: program.loops.iter().map(|_| Sampler::default()).collect(),
        due: Vec::new(),
        now: 0,
        skipped: 0.0,
        work: 0,
        next_clock_read: 0,
    };
    simulator.run()
}

impl Simulator<'_> {
    fn run(mut self) -> Result<Simulation> {
        let mut arrived = Vec::new();
        loop {
            self.finish_instant()?;
            self.work += self.flows.share_out(self.now);
            while let Some(id) = self.due.pop() {
                self.look_for_period(id);
            }
            let next_event = self.events.peek().map(|Reverse((time, _))| *time);
            match next_event.into_iter().chain(self.flows.next_end).min() {
                Some(HORIZON..) => {
                    return Err(Cause::limit("the predicted time, in years,", 29).at(0));
                }
                Some(time) => self.now = time,
                None if self.widen_window() => {}
                None => break,
            }
            self.flows.take_ended(self.now, &mut arrived);
            arrived.drain(..).for_each(|message| self.arrive(message));
        }
        self.check_end()?;
        Ok(Simulation { seconds: seconds(self.now) + self.skipped, work: self.work })
    }

    fn finish_instant(&mut self) -> Result<()> {
        loop {
            while let Some(rank) = self.ready.pop_front() {
                self.advance(rank)?;
            }
            let Some(&Reverse((time, event))) = self.events.peek() else { return Ok(()) };
            if time > self.now {
                return Ok(());
            }
            self.events.pop();
            self.work += 1;
            match event {
                Event::LatencyOver { message, .. } => self.start_flow(message as usize),
                Event::Computed { rank } => self.wake(rank as usize),
            }
        }
    }
}
