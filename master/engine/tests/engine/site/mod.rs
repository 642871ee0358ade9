//! A driver, a scheduler and hosts around an engine. Whatever could happen next is a [`Move`]: a
//! test lets them happen in order, or picks among them. The invariants are checked after each.

mod agent;
mod invariants;
mod scheduler;

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use agent::{Agent, Task};
pub(crate) use scheduler::Mishap;
use topcluster_engine::{
    Action, Config, Demand, Ending, Engine, Event, Job, Listing, Phase, Place, Queue, Record,
    RecordKey, Refusal, Time,
};
use topcluster_model::{AttemptId, Exit, JobId, NodeId};

use crate::fixtures::secs;

pub(crate) const BOOT_TIME: Duration = Duration::from_secs(13);
pub(crate) const INSTALL_TIME: Duration = Duration::from_secs(10);
pub(crate) const MAX_WALL_TIME: Duration = Duration::from_secs(7200);

pub(crate) struct Site {
    pub(crate) engine: Engine,
    pub(crate) now: Time,
    pub(crate) scheduler: scheduler::Scheduler,
    pub(crate) hosts: Vec<Agent>,
    /// Everything but polls that the engine has asked for.
    pub(crate) log: Vec<Action>,
    pub(crate) concluded: BTreeMap<JobId, Job>,
    /// The tasks that do not complete by themselves.
    pub(crate) stalls: fn(&Task) -> bool,
    pub(crate) demands: agent::Demands,
    config: Config,
    store: BTreeMap<RecordKey, Record>,
    /// The latest attempt of each job that was told to launch.
    launched: BTreeMap<JobId, AttemptId>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Move {
    Serve,
    Answer,
    Report(usize),
    Obey(usize),
    Start(AttemptId),
    Complete(usize, NodeId),
}

impl Site {
    /// The hosts are called `host0`, `host1` and so on.
    pub(crate) fn new(config: Config, hosts: impl IntoIterator<Item = Agent>) -> Self {
        let now = Time::after_epoch(secs(1));
        let mut site = Self {
            engine: Engine::restore(config.clone(), now, Vec::new()),
            now,
            scheduler: Default::default(),
            hosts: hosts.into_iter().collect(),
            log: Vec::new(),
            concluded: BTreeMap::new(),
            stalls: |_| false,
            demands: BTreeMap::new(),
            config,
            store: BTreeMap::new(),
            launched: BTreeMap::new(),
        };
        let mut hosts = Vec::new();
        for (index, host) in site.hosts.iter_mut().enumerate() {
            host.id = site.engine.host_id(&format!("host{index}"));
            let queues = vec!["batch".into()];
            hosts.push((
                host.id,
                Listing {
                    cores: host.cores,
                    memory_mib: host.memory_mib,
                    queues,
                    ..Listing::default()
                },
            ));
        }
        let queues = vec![Queue {
            name: "batch".into(),
            max_wall_time: Some(MAX_WALL_TIME),
            ..Queue::default()
        }];
        site.tell(Event::SiteListed { hosts, queues });
        site.connect_all();
        site
    }

    pub(crate) fn tell(&mut self, event: Event) {
        self.engine.handle(self.now, event);
        self.carry_out();
    }

    /// Stores what has changed in the engine, and sends its actions on their way.
    pub(crate) fn carry_out(&mut self) {
        let actions: Vec<_> = std::iter::from_fn(|| self.engine.poll_action()).collect();
        for (key, record) in self.engine.take_changes() {
            match record {
                Some(record) => self.store.insert(key, record),
                None => self.store.remove(&key),
            };
        }
        for action in actions {
            self.check_action(&action);
            if !matches!(action, Action::Poll(_)) {
                self.log.push(action.clone());
            }
            self.send(action);
        }
        self.check_engine();
    }

    fn send(&mut self, action: Action) {
        match action {
            Action::Concluded(job) => drop(self.concluded.insert(job.id, *job)),
            Action::Obtain { host, .. }
            | Action::Shelve { host, .. }
            | Action::Destroy { host, .. }
            | Action::Dismiss { host, .. }
            | Action::Install { place: Place { host, .. }, .. }
            | Action::Join(Place { host, .. })
            | Action::Launch(Place { host, .. })
            | Action::Finish(Place { host, .. }) => {
                let host = &mut self.hosts[host.0 as usize];
                host.inbox.extend(host.linked.then_some(action));
            }
            _ => self.scheduler.calls.push_back(action),
        }
    }

    pub(crate) fn moves(&self) -> impl Iterator<Item = Move> {
        let hosts = || self.hosts.iter().enumerate();
        let can_complete = |node: &NodeId, task: &Task| match task {
            Task::Start { awaits_inner_job: true }
                if !self.scheduler.inner_jobs.contains(&node.attempt) =>
            {
                false
            }
            _ => !(self.stalls)(task),
        };
        let completions = hosts().flat_map(move |(index, host)| {
            let tasks = host.tasks.iter().filter(move |(node, task)| can_complete(node, task));
            tasks.map(move |(node, _)| Move::Complete(index, *node))
        });
        (self.scheduler.calls.front().map(|_| Move::Serve).into_iter())
            .chain(self.scheduler.answers.front().map(|_| Move::Answer))
            .chain(
                hosts()
                    .filter_map(|(index, host)| host.outbox.front().map(|_| Move::Report(index))),
            )
            .chain(
                hosts().filter_map(|(index, host)| host.inbox.front().map(|_| Move::Obey(index))),
            )
            .chain(self.startable().map(Move::Start))
            .chain(completions)
    }

    /// Returns the event that the move gave to the engine, if any.
    pub(crate) fn make(&mut self, next: Move) -> Option<Event> {
        let mut event = None;
        match next {
            Move::Answer => event = self.scheduler.answers.pop_front(),
            Move::Report(host) => event = self.hosts[host].outbox.pop_front(),
            Move::Serve => {
                let call = self.scheduler.calls.pop_front()?;
                self.serve(call);
            }
            Move::Obey(host) => {
                let order = self.hosts[host].inbox.pop_front()?;
                self.hosts[host].obey(order, &self.demands);
            }
            Move::Start(attempt) => self.start_hold(attempt),
            Move::Complete(host, node) => self.complete(host, node),
        }
        self.reap_holds();
        self.check_hosts();
        event.inspect(|event| self.tell(event.clone()))
    }

    fn complete(&mut self, host: usize, node: NodeId) {
        let task = self.hosts[host].tasks[&node].clone();
        self.hosts[host].complete(node);
        match task {
            Task::Boot(_) => self.set_clock(self.now + BOOT_TIME),
            Task::Install(..) => self.set_clock(self.now + INSTALL_TIME),
            Task::Join(vm) => drop(self.scheduler.virtual_nodes.insert(vm)),
            _ => {}
        }
    }

    pub(crate) fn set_clock(&mut self, now: Time) {
        self.now = now;
        for host in &mut self.hosts {
            while let Some(index) = host.leases.iter().position(|(end, _)| *end <= now) {
                let (_, attempt) = host.leases.remove(index);
                host.end_keeper(attempt);
            }
        }
        self.reap_holds();
        self.engine.handle_timeout(now);
        self.carry_out();
    }

    /// Makes the first move, or without one waits for the engine's next timer.
    pub(crate) fn step(&mut self) {
        let first = self.moves().next();
        match first {
            Some(next) => drop(self.make(next)),
            None => self.set_clock(self.engine.poll_timeout().unwrap().max(self.now)),
        }
    }

    pub(crate) fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let limit = self.now + secs(6 * 3600);
        while !is_done(self) {
            assert!(self.now < limit, "stuck with {:#?}", self.open_jobs().collect::<Vec<_>>());
            self.step();
        }
    }

    pub(crate) fn settle(&mut self) {
        self.run_until(|site| site.moves().next().is_none());
    }

    pub(crate) fn wait(&mut self, span: Duration) {
        let end = self.now + span;
        self.run_until(|site| {
            site.moves().next().is_none()
                && site.engine.poll_timeout().is_none_or(|next| next > end)
        });
        self.set_clock(end.max(self.now));
    }

    pub(crate) fn try_submit(&mut self, demand: Demand) -> Result<JobId, Refusal> {
        let id = self.engine.submit(self.now, demand.clone())?;
        assert!(self.demands.insert(id, demand).is_none(), "id {id} was used twice");
        self.carry_out();
        Ok(id)
    }

    pub(crate) fn submit(&mut self, demand: Demand) -> JobId {
        self.try_submit(demand).unwrap()
    }

    pub(crate) fn job(&self, id: JobId) -> &Job {
        self.engine.job(id).unwrap_or_else(|| &self.concluded[&id])
    }

    pub(crate) fn open_jobs(&self) -> impl Iterator<Item = &Job> {
        self.demands.keys().filter_map(|id| self.engine.job(*id))
    }

    pub(crate) fn reach(&mut self, id: JobId, phase: Phase) -> AttemptId {
        self.run_until(|site| site.job(id).attempt.phase == phase);
        self.job(id).attempt.id
    }

    /// Submits a job and stops when its payload runs.
    pub(crate) fn start(&mut self, demand: Demand) -> AttemptId {
        let id = self.submit(demand);
        self.reach(id, Phase::Running)
    }

    /// Runs until a task of this kind is under way, and gives its host and node.
    pub(crate) fn reach_task(&mut self, is_wanted: fn(&Task) -> bool) -> (usize, NodeId) {
        let find = |site: &Self| {
            let mut hosts = site.hosts.iter().enumerate();
            hosts.find_map(|(index, host)| {
                Some((index, *host.tasks.iter().find(|(_, task)| is_wanted(task))?.0))
            })
        };
        self.run_until(|site| find(site).is_some());
        find(self).unwrap()
    }

    pub(crate) fn finish(&mut self, id: JobId) -> Job {
        self.reach(id, Phase::Ended);
        self.settle();
        self.job(id).clone()
    }

    pub(crate) fn ending(&mut self, id: JobId) -> Ending {
        self.finish(id).attempt.ending.unwrap()
    }

    pub(crate) fn succeed(&mut self, id: JobId) -> Job {
        assert_eq!(self.ending(id), Ending::Exited(Exit::Code(0)));
        self.job(id).clone()
    }

    /// Submits a job and sees it succeed.
    pub(crate) fn run(&mut self, demand: Demand) -> Job {
        let id = self.submit(demand);
        self.succeed(id)
    }

    pub(crate) fn connect(&mut self, host: usize) {
        let host = &mut self.hosts[host];
        if !host.linked {
            (host.linked, host.isolated) = (true, false);
            let hello = host.hello();
            self.tell(hello);
        }
    }

    pub(crate) fn connect_all(&mut self) {
        (0..self.hosts.len()).for_each(|host| self.connect(host));
    }

    pub(crate) fn disconnect(&mut self, host: usize) {
        self.hosts[host].unlink();
        self.tell(Event::HostDisconnected(self.hosts[host].id));
    }

    /// What a host does when its images have changed or a guest's link was remade.
    pub(crate) fn greet_again(&mut self, host: usize) {
        let hello = self.hosts[host].hello();
        self.hosts[host].report(hello);
    }

    /// The master crashes and starts again from its store. No host has reconnected yet.
    pub(crate) fn restart(&mut self) {
        let stored = serde_json::to_string(&self.store.values().rev().collect::<Vec<_>>()).unwrap();
        let before = self.snapshot();
        self.engine =
            Engine::restore(self.config.clone(), self.now, serde_json::from_str(&stored).unwrap());
        let differences = &self.snapshot() ^ &before;
        assert!(differences.is_empty(), "a change was not stored: {differences:#?}");
        self.hosts.iter_mut().for_each(Agent::unlink);
        self.scheduler.calls.clear();
        self.scheduler.answers.clear();
        self.carry_out();
    }

    /// The names of the logged actions, such as `Launch`.
    pub(crate) fn actions(&self) -> Vec<String> {
        let name =
            |action| format!("{action:?}").chars().take_while(char::is_ascii_alphabetic).collect();
        self.log.iter().map(name).collect()
    }

    pub(crate) fn count(&self, name: &str) -> usize {
        self.actions().iter().filter(|action| *action == name).count()
    }
}
