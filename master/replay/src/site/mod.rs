//! A site in virtual time around the engine that the master runs. It decides nothing that the
//! engine decides: it carries out actions, lets them take time, and reports back.

mod agenda;
mod failures;
mod orders;
mod scheduler;
mod setup;

use std::time::Duration;

use agenda::Agenda;
use failures::Dice;
use scheduler::Scheduler;
use setup::Demands;
pub(crate) use setup::Setup;
use topcluster_engine::{Engine, Event, HostFacts, HostId, Keeper, Listing, Name, Queue, Time};
use topcluster_model::{AttemptId, JobId};

use crate::ReplayError;
use crate::outcome::Outcome;

/// Memory is not simulated, so a host has more than any job could ask.
const AMPLE_MEMORY_MIB: u64 = 1 << 48;

enum Happening {
    Event(Event),
    /// From one of a hold's hosts, unless the hold has ended meanwhile.
    Report(AttemptId, Event),
    Dismissed(AttemptId),
    HostFails,
    Repaired(HostId),
}

struct Machine {
    facts: HostFacts,
    cores: u32,
    is_up: bool,
}

struct Site<'a> {
    setup: Setup<'a>,
    engine: Engine,
    scheduler: Scheduler,
    machines: Vec<Machine>,
    agenda: Agenda<Happening>,
    demands: Demands,
    dice: Dice,
    /// What the scheduler gives a job that names no time, as a partition's default would.
    default_limit: Duration,
    hold_id: Name,
    /// How many of the trace's jobs have arrived, and how many of those have not ended.
    arrived: usize,
    open: usize,
    /// Each accepted job's position in the trace, by its id less one.
    positions: Vec<u32>,
    outcomes: Vec<Outcome>,
}

/// One outcome for each job of the trace.
pub(crate) fn simulate(setup: Setup<'_>) -> Result<Vec<Outcome>, ReplayError> {
    let mut site = Site::new(setup);
    loop {
        site.settle();
        if site.open == 0 && site.arrived == setup.trace.jobs.len() {
            return Ok(site.outcomes);
        }
        let times = [site.next_arrival(), site.agenda.next_time(), site.engine.poll_timeout()];
        match times.into_iter().flatten().min() {
            Some(time) if !site.dice.is_hopeless() => site.advance_to(time),
            _ => return Err(ReplayError::Stalled { model: setup.model, jobs: site.open }),
        }
    }
}

pub(crate) fn seconds(value: f64) -> Duration {
    Duration::from_micros((value * 1e6).round() as u64)
}

impl<'a> Site<'a> {
    fn new(setup: Setup<'a>) -> Self {
        let systems: Vec<_> = setup.scenario.systems().into_iter().collect();
        let machines = (0..).zip(setup.scenario.each_host()).map(|(host, group)| Machine {
            facts: setup.facts(host, group, &systems),
            cores: group.cores.0,
            is_up: false,
        });
        let machines: Vec<_> = machines.collect();
        let jobs = &setup.trace.jobs;
        let longest = jobs.iter().map(|job| job.requested.unwrap_or(job.run)).fold(0.0, f64::max);
        let mut site = Self {
            engine: Engine::new(setup.config(), Time::default()),
            scheduler: Scheduler::new(setup.scenario.queue, machines.len()),
            machines,
            agenda: Agenda::new(),
            demands: Demands::new(setup.trace),
            dice: Dice::new(setup.seed),
            default_limit: seconds(longest),
            hold_id: "hold".into(),
            arrived: 0,
            open: 0,
            positions: Vec::with_capacity(jobs.len()),
            outcomes: vec![Outcome::default(); jobs.len()],
            setup,
        };
        site.bring_up();
        site
    }

    fn bring_up(&mut self) {
        let queue = Queue { name: "batch".into(), ..Queue::default() };
        let listings = self.machines.iter().enumerate().map(|(number, machine)| {
            let queues = vec![queue.name.clone()];
            let listing = Listing {
                cores: machine.cores,
                memory_mib: AMPLE_MEMORY_MIB,
                queues,
                ..Listing::default()
            };
            (self.engine.host_id(&format!("host{number}")), listing)
        });
        let hosts = listings.collect();
        self.tell(Event::SiteListed { hosts, queues: vec![queue] });
        (0..self.machines.len() as u32).for_each(|host| self.start_host(HostId(host)));
        self.plan_host_failure();
    }

    fn tell(&mut self, event: Event) {
        self.engine.handle(self.agenda.now(), event);
    }

    fn next_arrival(&self) -> Option<Time> {
        self.setup.trace.jobs.get(self.arrived).map(|job| Time::after_epoch(seconds(job.submit)))
    }

    fn advance_to(&mut self, time: Time) {
        self.agenda.advance_to(time);
        self.engine.handle_timeout(self.agenda.now());
    }

    /// Lets everything happen that takes no time. The scheduler looks at its queue last.
    fn settle(&mut self) {
        let now = self.agenda.now();
        while self.next_arrival().is_some_and(|time| time <= now) {
            self.submit_next();
        }
        loop {
            let mut is_quiet = true;
            while let Some(happening) = self.agenda.pop_due() {
                self.happen(happening);
            }
            while let Some(action) = self.engine.poll_action() {
                self.obey(action);
                is_quiet = false;
            }
            if is_quiet && !self.start_holds() {
                return;
            }
        }
    }

    /// A job that the engine refuses keeps its empty outcome.
    fn submit_next(&mut self) {
        let demand = self.demands.of(&self.setup, self.arrived);
        if self.engine.submit(self.agenda.now(), demand).is_ok() {
            self.positions.push(self.arrived as u32);
            self.open += 1;
        }
        self.arrived += 1;
    }

    fn position(&self, job: JobId) -> usize {
        self.positions[job.0 as usize - 1] as usize
    }

    fn start_holds(&mut self) -> bool {
        let started = self.scheduler.start_holds(self.agenda.now());
        let delay = self.overhead(self.setup.scenario.costs.dispatch);
        for (attempt, shares) in &started {
            for (position, &(host, cores)) in (0..).zip(shares) {
                let keeper =
                    Keeper { attempt: *attempt, position, hosts: shares.len() as u32, cores };
                self.report(delay, *attempt, Event::KeeperArrived { host, keeper });
            }
        }
        !started.is_empty()
    }

    fn report(&mut self, delay: Duration, attempt: AttemptId, event: Event) {
        self.agenda.add(delay, Happening::Report(attempt, event));
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Event(event) => self.tell(event),
            Happening::Report(attempt, event) if self.scheduler.is_running(attempt) => {
                self.tell(event);
            }
            Happening::Report(..) => {}
            Happening::Dismissed(attempt) => self.end_hold(attempt),
            Happening::HostFails => self.fail_a_host(),
            Happening::Repaired(host) => self.start_host(host),
        }
    }

    fn end_hold(&mut self, attempt: AttemptId) {
        for (host, _) in self.scheduler.end(attempt) {
            if self.machines[host.0 as usize].is_up {
                self.tell(Event::KeeperLeft { host, attempt });
            }
        }
    }
}
