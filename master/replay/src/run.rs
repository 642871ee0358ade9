//! One run of a trace on the simulated site: its jobs arrive, take their time, and meet failures.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use rustc_hash::FxHashMap;
use topcluster_control::{Archive, Command, Control, Effect};
use topcluster_engine::{HostId, Time};
use topcluster_model::{InstallMethod, JobId, Name, Tier};
use topcluster_simulation::{Backfill, Behaviour, Host, Simulation, Work};

use crate::error::ReplayError;
use crate::model::{Discipline, Model};
use crate::outcome::Outcome;
use crate::random::{Stream, exponential};
use crate::setup::{Demands, Setup, seconds};
use crate::workload::JobNeeds;

/// Host failures in a row, with jobs waiting and none ending, after which a replay is given up.
const MAX_FAILURES_WITHOUT_PROGRESS: u32 = 100_000;

/// What a scenario's work costs, and what has become of the trace's jobs.
struct Run<'a> {
    setup: Setup<'a>,
    boots: Rng,
    /// Each accepted job's position in the trace, by its id less one.
    positions: Vec<u32>,
    outcomes: Vec<Outcome>,
    open: usize,
    failures_without_progress: u32,
}

/// The times and victims depend on the seed alone, so all models meet the same failures.
struct HostFailures {
    rng: Rng,
    mean_gap_s: f64,
    next: Option<Time>,
    repairs: VecDeque<(Time, HostId)>,
}

#[derive(Default)]
pub(crate) struct Simulated {
    /// One for each job of the trace.
    pub(crate) outcomes: Vec<Outcome>,
    /// What the first job that was refused with each of these needs was told.
    pub(crate) refusals: FxHashMap<JobNeeds, String>,
}

/// Only the jobs at the positions that `is_submitted` are. The others count as refused.
pub(crate) fn simulate(
    setup: Setup<'_>,
    is_submitted: impl Fn(usize) -> bool,
) -> Result<Simulated, ReplayError> {
    let (mut simulation, mut failures) = (site(setup), HostFailures::new(setup));
    let (mut demands, name, submission) =
        (Demands::new(setup.trace), Name::default(), Arc::default());
    let times = setup.trace.jobs.iter().map(|job| Time::after_epoch(seconds(job.submit)));
    let mut arrivals = times.enumerate().filter(|(position, _)| is_submitted(*position)).peekable();
    let mut refusals = FxHashMap::default();
    loop {
        while let Some((position, _)) = arrivals.next_if(|(_, at)| *at <= simulation.now()) {
            let demand = demands.of(&setup, position);
            let resumable = setup.resumable(&demand);
            let mut submit = |demand| {
                let (name, submission) = (name.clone(), Arc::clone(&submission));
                simulation.command(Command::Enqueue { name, demand, submission }).map(drop)
            };
            // A job that no VMs suit stays as it is, and one that is refused keeps its empty outcome.
            if resumable.is_none_or(|demand| submit(demand).is_err())
                && let Err(refusal) = submit(demand)
            {
                let needs = setup.requirements.by_job[position];
                refusals.entry(needs).or_insert_with(|| refusal.to_string());
                continue;
            }
            simulation.behaviour.positions.push(position as u32);
            simulation.behaviour.open += 1;
        }
        let next_failure = failures.strike(&mut simulation);
        while simulation.step() {}
        let Run { open, failures_without_progress, .. } = simulation.behaviour;
        let next_arrival = arrivals.peek().map(|(_, at)| *at);
        match [next_arrival, next_failure, simulation.next_time()].into_iter().flatten().min() {
            _ if open == 0 && next_arrival.is_none() => {
                return Ok(Simulated { outcomes: simulation.behaviour.outcomes, refusals });
            }
            Some(time) if failures_without_progress <= MAX_FAILURES_WITHOUT_PROGRESS => {
                simulation.advance_to(time);
            }
            _ => return Err(ReplayError::Stalled { model: setup.model, jobs: open }),
        }
    }
}

fn site(setup: Setup<'_>) -> Simulation<Run<'_>> {
    let jobs = &setup.trace.jobs;
    let run = Run {
        setup,
        boots: Stream::BootFailures.seeded(setup.seed),
        positions: Vec::with_capacity(jobs.len()),
        outcomes: vec![Outcome::default(); jobs.len()],
        open: 0,
        failures_without_progress: 0,
    };
    let config = topcluster_control::Config { engine: setup.config(), ..Default::default() };
    let mut simulation = Simulation::new(config, setup.hosts(), None, run);
    let longest = jobs.iter().map(|job| job.requested.unwrap_or(job.run)).fold(0.0, f64::max);
    simulation.scheduler.default_limit = seconds(longest);
    simulation.scheduler.lends_cores = setup.model == Model::Resumable;
    simulation.scheduler.backfill = match setup.scenario.queue {
        Discipline::Fifo => Backfill::Never,
        Discipline::Easy => Backfill::Easy,
    };
    simulation
}

impl Run<'_> {
    fn position(&self, job: JobId) -> usize {
        self.positions[job.0 as usize - 1] as usize
    }
}

impl Behaviour for Run<'_> {
    /// A barrier would take no time here.
    const HAS_BARRIERS: bool = false;

    fn duration(&mut self, work: &Work) -> Duration {
        let Setup { trace, scenario, model, .. } = self.setup;
        let costs = &scenario.costs;
        match work {
            Work::Dispatch | Work::Start | Work::Release if model == Model::Ideal => Duration::ZERO,
            Work::Dispatch => costs.dispatch,
            // No trace says that a job had an image of its own.
            Work::Convert(_) | Work::Copy(_) => Duration::ZERO,
            Work::Boot => costs.boot,
            Work::Clone => costs.of_clone(),
            Work::Save => costs.save,
            Work::Load(_) => costs.load,
            Work::Resume(Tier::Saved) => costs.restore,
            Work::Resume(Tier::Paused) => costs.unpause,
            Work::Install(order, size_mib) => {
                let (fixed, per_mib) = match order.method {
                    InstallMethod::Unpack => (costs.unpack, costs.unpack_per_mib),
                    _ => (costs.build, costs.build_per_mib),
                };
                fixed.saturating_add(per_mib.saturating_mul(*size_mib as u32))
            }
            Work::Start => costs.launch,
            // A parallel job runs as slowly as its slowest node.
            Work::Run(payload) => {
                let slowdown = if payload.has_vms { scenario.vms.slowdown.0 } else { 1.0 };
                seconds(trace.jobs[self.position(payload.job)].run * slowdown)
            }
            Work::Shelve(_) => costs.shelve,
            Work::Release => costs.release,
            Work::Join | Work::Observe => Duration::ZERO,
        }
    }

    fn fails(&mut self, work: &Work) -> bool {
        matches!(work, Work::Boot | Work::Clone | Work::Resume(_))
            && self.setup.scenario.failures.boot_odds.is_some_and(|odds| self.boots.f64() < odds.0)
    }

    fn before_effect(&mut self, effect: &Effect, _: &Control, _: &[Host]) {
        if let Effect::Archive(Archive::EndedJob(job)) = effect {
            let position = self.position(job.id);
            self.outcomes[position] = Outcome::of(job).unwrap_or_default();
            (self.open, self.failures_without_progress) = (self.open - 1, 0);
        }
    }
}

impl HostFailures {
    fn new(Setup { scenario, seed, .. }: Setup<'_>) -> Self {
        let (every, mut rng) = (scenario.failures.host_every(), Stream::HostFailures.seeded(seed));
        let mean_gap_s =
            every.unwrap_or_default().as_secs_f64() / scenario.each_host().count() as f64;
        let next = every.map(|_| Time::after_epoch(seconds(exponential(&mut rng, mean_gap_s))));
        Self { rng, mean_gap_s, next, repairs: VecDeque::new() }
    }

    /// Repairs and fails the hosts whose time has come, and returns the next such time.
    fn strike(&mut self, simulation: &mut Simulation<Run<'_>>) -> Option<Time> {
        let now = simulation.now();
        while let Some(&(_, host)) = self.repairs.front().filter(|(at, _)| *at <= now) {
            self.repairs.pop_front();
            simulation.connect(host);
        }
        if self.next? <= now {
            let host = HostId(self.rng.u32(..simulation.hosts.len() as u32));
            self.next = Some(now + seconds(exponential(&mut self.rng, self.mean_gap_s)));
            let run = &mut simulation.behaviour;
            run.failures_without_progress += u32::from(run.open > 0);
            if simulation.hosts[host.0 as usize].link.is_some() {
                self.repairs.push_back((now + run.setup.scenario.failures.repair, host));
                simulation.crash(host);
            }
        }
        self.repairs.front().map(|(at, _)| *at).into_iter().chain(self.next).min()
    }
}
