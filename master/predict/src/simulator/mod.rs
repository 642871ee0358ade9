//! The discrete-event simulator.
//!
//! A rank runs until it must wait: for the end of its computation, or for messages. A message
//! waits for its route's latency, and then flows beside the others. Time is counted in whole
//! ticks, so that a state that recurs has exactly the same future; see `periods`.

mod collectives;
mod deadlock;
mod flows;
mod interpreter;
mod loops;
mod messages;
mod periods;
mod process;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use crate::error::{Cause, Result};
use crate::model::{Model, Program};
use crate::site::Site;
use flows::Flows;
use messages::Post;
use periods::Watch;
use process::{Process, State};

pub const MAX_PROCESSES: u32 = 16_384;
const MAX_VARIABLES_IN_ALL: u64 = 1_000_000;

type Ticks = u64;
const TICKS_PER_SECOND: f64 = 1e10;
/// About 29 years, which leaves room to add to it.
const HORIZON: Ticks = 1 << 63;
const WORK_BETWEEN_CLOCK_READS: u64 = 1 << 13;

/// A host's part in a job. Ranks fill the shares in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Share {
    /// The index among the site's hosts.
    pub host: usize,
    pub processes: u32,
}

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Simulation {
    /// Until the last rank ends.
    pub seconds: f64,
    /// Instructions and events: what the simulation cost.
    pub work: u64,
}

pub fn simulate(
    model: &Model,
    site: &Site,
    shares: &[Share],
    options: Options,
) -> Result<Simulation> {
    let size = shares.iter().fold(0, |sum: u32, share| sum.saturating_add(share.processes));
    if size > MAX_PROCESSES {
        let what = "the number of processes";
        return Err(Cause::Limit { what, limit: MAX_PROCESSES.into() }.at(0));
    }
    if !model.admits(size) {
        return Err(Cause::RuledOut(size).at(0));
    }
    let program = &*model.program;
    if u64::from(size) * program.slots as u64 > MAX_VARIABLES_IN_ALL {
        let what = "the number of variables and loops in all processes together";
        return Err(Cause::Limit { what, limit: MAX_VARIABLES_IN_ALL }.at(0));
    }
    let slots = model.slots(size);
    let places = shares.iter().flat_map(|share| {
        let pace = model.scale / site.speed(share.host, share.processes);
        (0..share.processes).map(move |_| (share.host, pace))
    });
    let process = |(rank, (host, pace))| Process::new(program, &slots, rank, host, pace);
    let simulator = Simulator {
        program,
        site,
        options,
        processes: places.enumerate().map(process).collect(),
        ready: (0..size as usize).collect(),
        agenda: BinaryHeap::new(),
        post: Post::new(size as usize),
        flows: Flows::default(),
        watches: program.loops.iter().map(|_| Watch::default()).collect(),
        due: Vec::new(),
        now: 0,
        skipped: 0.0,
        work: 0,
        next_clock_read: 0,
    };
    simulator.run()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// By the sender and the message's number among its own, so that ties are always broken alike.
    LatencyOver {
        from: u32,
        serial: u64,
        message: u32,
    },
    Computed {
        rank: u32,
    },
}

struct Simulator<'a> {
    program: &'a Program,
    site: &'a Site,
    options: Options,
    processes: Vec<Process>,
    ready: VecDeque<usize>,
    agenda: BinaryHeap<Reverse<(Ticks, Event)>>,
    post: Post,
    flows: Flows,
    /// By loop.
    watches: Vec<Watch>,
    /// The loops whose watch wants to see the state at the end of this instant.
    due: Vec<usize>,
    now: Ticks,
    /// Seconds that were skipped, and that `now` leaves out.
    skipped: f64,
    work: u64,
    next_clock_read: u64,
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
            let next_event = self.agenda.peek().map(|Reverse((time, _))| *time);
            match next_event.into_iter().chain(self.flows.next_end()).min() {
                Some(HORIZON..) => {
                    let what = "the predicted time, in years,";
                    return Err(Cause::Limit { what, limit: 29 }.at(0));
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
            let Some(&Reverse((time, event))) = self.agenda.peek() else { return Ok(()) };
            if time > self.now {
                return Ok(());
            }
            self.agenda.pop();
            self.work += 1;
            match event {
                Event::LatencyOver { message, .. } => self.start_flow(message as usize),
                Event::Computed { rank } => self.wake(rank as usize),
            }
        }
    }

    fn wake(&mut self, rank: usize) {
        self.processes[rank].state = State::Running;
        self.ready.push_back(rank);
    }

    fn count_work(&mut self) -> Result<()> {
        self.work += 1;
        if self.work >= self.next_clock_read {
            self.next_clock_read = self.work + WORK_BETWEEN_CLOCK_READS;
            self.options.check_clock()?;
        }
        Ok(())
    }
}

/// At least one tick after `now`, so that time always moves on.
fn after(now: Ticks, seconds: f64) -> Ticks {
    now.saturating_add(((seconds * TICKS_PER_SECOND + 0.5) as Ticks).max(1))
}

fn seconds(ticks: Ticks) -> f64 {
    ticks as f64 / TICKS_PER_SECOND
}
