//! The simulation with a store, as tests drive it. The invariants are checked after each step.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use topcluster_control::{
    Command, CommandError, Config, Dependencies, Entry, History, Job, JobState, KnownJob, Meanings,
    Outcome, Reply, Rerun, SiteSecret, Submit, Submitter,
};
use topcluster_engine::{
    Allocation, AllocationId, AllocationState, Demand, Engine, HostId, Node, ReleaseStage,
};
use topcluster_model::{Dependency, Exit, JobId, Name, NodeId, SchedulerKind};
use topcluster_simulation::{Host, Placeholder, Simulation, Store, Work};

use crate::fixtures::{MAX_WALL_TIME, secs};
use crate::watcher::Watcher;

pub(crate) struct Harness {
    simulation: Simulation<Watcher>,
    pub(crate) ledger: Ledger,
    /// Those of whoever sends a document.
    pub(crate) groups: Vec<Name>,
}

/// What users have been promised, as they would note it.
#[derive(Clone, Default)]
pub(crate) struct Ledger {
    /// The jobs and arrays that were accepted, and those of them that have not been seen to end.
    pub(crate) accepted: BTreeMap<JobId, Terms>,
    pub(crate) open: BTreeSet<JobId>,
    /// The allocation in which each job was last seen to have nodes, and to be launched.
    pub(crate) bound: BTreeMap<JobId, AllocationId>,
    pub(crate) launched: BTreeMap<JobId, AllocationId>,
    /// The jobs that may run again, since they are rerun or a restored backup has held them.
    pub(crate) forgiven: BTreeSet<JobId>,
    /// The jobs and arrays of which anything was rerun, and whose earlier ends have let others start.
    pub(crate) rerun: BTreeSet<JobId>,
    /// The jobs whose owners have asked them to go on from a checkpoint that they had run past.
    pub(crate) rewound: BTreeSet<JobId>,
}

#[derive(Clone, Default)]
pub(crate) struct Terms {
    pub(crate) all: Vec<Dependency>,
    pub(crate) any: Vec<Dependency>,
    /// For a singleton, its owner's earlier jobs of the same name.
    pub(crate) namesakes: Vec<JobId>,
    pub(crate) is_held: bool,
    pub(crate) members: u64,
    pub(crate) max_running: Option<u32>,
}

/// The states of a job and of its allocation, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Blocked,
    Queued,
    Pending,
    Preparing,
    Joining,
    Launching,
    Running,
    Finishing,
    Unregistering,
    Shelving,
    Dismissing,
    Ended,
}

impl Deref for Harness {
    type Target = Simulation<Watcher>;

    fn deref(&self) -> &Self::Target {
        &self.simulation
    }
}

impl DerefMut for Harness {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.simulation
    }
}

impl Harness {
    pub(crate) fn new(
        engine: topcluster_engine::Config,
        hosts: impl IntoIterator<Item = Host>,
    ) -> Self {
        Self::with(Config { engine, ..Config::default() }, hosts)
    }

    pub(crate) fn with(mut config: Config, hosts: impl IntoIterator<Item = Host>) -> Self {
        (config.scheduler, config.secret) =
            (Some(SchedulerKind::Slurm), Some(SiteSecret::new([7; 64])));
        let (hosts, store) = (hosts.into_iter().collect(), Some(Store::default()));
        let simulation = Simulation::new(config, hosts, store, Watcher::default());
        let mut site = Self { simulation, ledger: Ledger::default(), groups: Vec::new() };
        site.scheduler.queues[0].max_wall_time = Some(MAX_WALL_TIME);
        site.wait(secs(5));
        site
    }

    pub(crate) fn engine(&self) -> &Engine {
        self.control().engine()
    }

    pub(crate) fn store(&mut self) -> &mut Store {
        self.store.as_mut().unwrap()
    }

    pub(crate) fn try_tell(&mut self, command: Command) -> Result<Reply, CommandError> {
        self.check_starts();
        let held = match command {
            Command::Hold(id) => Some((id, true)),
            Command::Release(id) => Some((id, false)),
            _ => None,
        };
        // Whoever holds and releases a job that is in doubt has asked for it to run.
        if let Command::Hold(id) = command
            && self.allocation_of(id).is_some_and(|alloc| alloc.in_doubt)
        {
            self.ledger.forgiven.insert(id);
        }
        if let Command::Resume { id, may_rewind: true } = command {
            let members = self.ledger.accepted.get(&id).map_or(0, |terms| terms.members);
            self.ledger.rewound.extend((id.0..=id.0 + members).map(JobId));
        }
        let reply = self.command(command)?;
        if let Some((terms, is_held)) =
            held.and_then(|(id, it)| Some((self.ledger.accepted.get_mut(&id)?, it)))
        {
            terms.is_held = is_held;
        }
        self.flush();
        Ok(reply)
    }

    pub(crate) fn tell(&mut self, command: Command) {
        self.try_tell(command).unwrap();
    }

    pub(crate) fn stall(&mut self, stalls: fn(&Work) -> bool) {
        self.behaviour.stalls = Some(stalls);
        self.unstall();
    }

    /// Lets one thing happen now, if any can.
    fn step_now(&mut self) -> bool {
        let has_stepped = self.simulation.step();
        // A driver may give several commands before it takes their effects.
        if self.behaviour.rng.as_mut().is_none_or(|rng| rng.u8(..4) > 0) {
            self.flush();
            self.check_books();
        }
        self.check_starts();
        self.check_hosts();
        has_stepped
    }

    fn advance(&mut self, most: Duration) {
        let end = self.now() + most;
        let next = self.next_time().map_or(end, |next| next.min(end));
        self.advance_to(next);
        self.reschedule();
    }

    /// Lets one thing happen, or waits until one can.
    pub(crate) fn step(&mut self) {
        if !self.step_now() {
            self.advance(secs(3600));
        }
    }

    pub(crate) fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let limit = self.now() + secs(12 * 3600);
        while !is_done(self) {
            let open = || {
                let ids = self
                    .ledger
                    .open
                    .iter()
                    .flat_map(|id| id.0..=id.0 + self.ledger.accepted[id].members)
                    .map(JobId);
                let open = ids
                    .chain(self.behaviour.adopted.iter().copied())
                    .filter(|id| !self.behaviour.ended.contains(id));
                Vec::from_iter(open.map(|id| (self.control().find(id), self.allocation_of(id))))
            };
            assert!(
                self.now() < limit,
                "stuck with {:#?} after {}",
                open(),
                self.behaviour.log[self.behaviour.log.len().saturating_sub(20)..].join(" ")
            );
            self.step();
        }
    }

    /// Runs until only the master's timers are left.
    pub(crate) fn settle(&mut self) {
        while self.step_now()
            || self.next_event().is_some_and(|_| {
                self.advance(secs(3600));
                true
            })
        {}
    }

    pub(crate) fn wait(&mut self, span: Duration) {
        let end = self.now() + span;
        loop {
            while self.step_now() {}
            match end - self.now() {
                Duration::ZERO => return,
                left => self.advance(left),
            }
        }
    }

    fn accept(&mut self, command: Command, terms: Terms) -> Result<JobId, CommandError> {
        let Reply::Accepted(accepted) = self.try_tell(command)? else { panic!("not accepted") };
        assert!(self.ledger.accepted.insert(accepted.id, terms).is_none(), "an id was used twice");
        self.ledger.open.insert(accepted.id);
        Ok(accepted.id)
    }

    pub(crate) fn try_submit(&mut self, demand: Demand) -> Result<JobId, CommandError> {
        let command = Command::Enqueue { name: "job".into(), demand, submission: Arc::default() };
        self.accept(command, Terms::default())
    }

    pub(crate) fn submit(&mut self, demand: Demand) -> JobId {
        self.try_submit(demand).unwrap()
    }

    /// Submits a document, and looks up its dependencies as a driver does.
    pub(crate) fn try_send(&mut self, owner: &str, text: &str) -> Result<JobId, CommandError> {
        self.flush();
        let document = Arc::new(topcluster_jsdl::read(text.as_bytes()).unwrap());
        let (first, store) = (document.first(), self.store.as_ref().unwrap());
        let meaning = |term: &topcluster_jsdl::Term| {
            let indices = store.submissions.get(&JobId(term.id)).and_then(|it| it.indices.clone());
            let by_own_id = Some(KnownJob { id: JobId(term.id), member_of: None, indices });
            Meanings { by_own_id, ..Meanings::default() }
        };
        let order = first.order.as_ref();
        let dependencies = order
            .map(|it| Dependencies::of_order(it, it.value.terms.iter().map(meaning).collect()));
        let dependencies = dependencies.transpose()?.unwrap_or_default();
        let is_namesake = |id: &JobId| {
            let status = self.control().status(&self.entry(*id));
            status.owner == owner && Some(status.name) == first.name
        };
        let open = self.ledger.open.iter().copied().filter(|_| dependencies.singleton);
        let terms = Terms {
            all: dependencies.all.clone(),
            any: dependencies.any.clone(),
            namesakes: open.filter(is_namesake).collect(),
            is_held: first.held,
            members: if document.is_array() { document.job_count() } else { 0 },
            max_running: document.max_running(),
        };
        let submitter = Submitter { groups: self.groups.clone(), ..submitter(owner) };
        let source = text.to_owned().into();
        let (held, max_running, size, receipt) = Default::default();
        let submit =
            Submit { submitter, source, document, held, max_running, dependencies, size, receipt };
        self.accept(Command::Submit(Box::new(submit)), terms)
    }

    pub(crate) fn send(&mut self, text: &str) -> JobId {
        self.try_send("alice", text).unwrap()
    }

    /// Gives the dependents that wait again.
    pub(crate) fn try_rerun(
        &mut self,
        id: JobId,
        with_cancelled: bool,
    ) -> Result<Vec<JobId>, CommandError> {
        self.flush();
        self.check_books();
        let entry = self.entry(id);
        let owner = submitter(&entry.demand().owner);
        let rerun = Rerun::gather(self.store(), owner, &entry, with_cancelled)?;
        let dependents = Vec::from_iter(rerun.dependents.iter().copied());
        // A member that the store has no record of was launched after a backup that is restored.
        let launched = Vec::from_iter(self.ledger.launched.keys().copied());
        let forgotten =
            Vec::from_iter(launched.into_iter().filter(|it| !self.store().jobs.contains_key(it)));
        self.try_tell(Command::Rerun(Box::new(rerun)))?;
        self.ledger.rerun.insert(id);
        for id in std::mem::take(&mut self.behaviour.reopened) {
            let (whole, is_held) =
                (self.entry(id).member_of().unwrap_or(id), self.detail(id).starts_with("held"));
            self.ledger.rerun.insert(whole);
            self.ledger.forgiven.insert(id);
            if let Some(terms) = self.ledger.accepted.get_mut(&id) {
                // A hold that came while the job was being cancelled has had no effect.
                terms.is_held &= is_held;
                let members = id.0..=id.0 + terms.members;
                self.ledger.forgiven.extend(forgotten.iter().filter(|it| members.contains(&it.0)));
                self.ledger.open.insert(id);
            }
        }
        Ok(dependents)
    }

    pub(crate) fn rerun(&mut self, id: JobId) -> Vec<JobId> {
        self.try_rerun(id, false).unwrap()
    }

    /// Panics for a job that has been lost.
    pub(crate) fn entry(&self, id: JobId) -> Entry {
        let archived = || self.store.as_ref().unwrap().entry(id).unwrap();
        self.control().find(id).or_else(archived).unwrap_or_else(|| panic!("job {id} was lost"))
    }

    pub(crate) fn job(&self, id: JobId) -> Job {
        let Entry::Job(job) = self.entry(id) else { panic!("{id} is an array") };
        job
    }

    pub(crate) fn detail(&self, id: JobId) -> String {
        self.control().status(&self.entry(id)).detail
    }

    pub(crate) fn allocation_of(&self, id: JobId) -> Option<&Allocation> {
        self.control().allocation_of(self.control().job(id)?)
    }

    pub(crate) fn allocation(&self, id: JobId) -> &Allocation {
        self.allocation_of(id).unwrap()
    }

    pub(crate) fn nodes(&self, id: JobId) -> &[Node] {
        self.allocation_of(id).map_or(&[], |alloc| &alloc.nodes)
    }

    pub(crate) fn placeholder(&mut self, mark: AllocationId) -> &mut Placeholder {
        self.scheduler.placeholders.get_mut(&mark).unwrap()
    }

    pub(crate) fn phase(&self, id: JobId) -> Phase {
        let Some(alloc) = self.allocation_of(id) else {
            return match self.job(id).state {
                JobState::Blocked(_) => Phase::Blocked,
                JobState::Ended(_) => Phase::Ended,
                _ => Phase::Queued,
            };
        };
        match alloc.state {
            AllocationState::Pending(_) => Phase::Pending,
            AllocationState::Preparing => Phase::Preparing,
            AllocationState::Joining => Phase::Joining,
            AllocationState::Launching => Phase::Launching,
            AllocationState::Running { .. } => Phase::Running,
            AllocationState::Releasing { stage, .. } => match stage {
                ReleaseStage::Finishing => Phase::Finishing,
                ReleaseStage::Unregistering => Phase::Unregistering,
                ReleaseStage::Shelving => Phase::Shelving,
                ReleaseStage::Dismissing => Phase::Dismissing,
            },
        }
    }

    /// Gives the job's allocation, or else its attempt.
    pub(crate) fn reach(&mut self, id: JobId, phase: Phase) -> AllocationId {
        self.run_until(|site| site.phase(id) == phase);
        self.allocation_of(id).map_or(self.job(id).attempt(), |alloc| alloc.id)
    }

    /// Submits a job and stops when its payload runs.
    pub(crate) fn start(&mut self, demand: Demand) -> AllocationId {
        let id = self.submit(demand);
        self.reach(id, Phase::Running)
    }

    /// Submits a job that the scheduler does not start.
    pub(crate) fn pending(&mut self, demand: Demand) -> AllocationId {
        self.scheduler.is_busy = true;
        let id = self.submit(demand);
        self.settle();
        self.job(id).attempt()
    }

    /// Runs until work of this kind is under way, and gives its host and node.
    pub(crate) fn reach_work(&mut self, is_wanted: fn(&Work) -> bool) -> (HostId, NodeId) {
        let find = |site: &Self| {
            (0..).map(HostId).zip(&site.hosts).find_map(|(id, host)| {
                Some((
                    id,
                    *host.nodes.iter().find(|(_, it)| it.work.as_ref().is_some_and(is_wanted))?.0,
                ))
            })
        };
        self.run_until(|site| find(site).is_some());
        find(self).unwrap()
    }

    pub(crate) fn outcome(&mut self, id: JobId) -> Outcome {
        self.run_until(|site| site.behaviour.ended.contains(&id));
        self.wait(Duration::ZERO);
        self.entry(id).outcome().unwrap().clone()
    }

    pub(crate) fn succeed(&mut self, id: JobId) -> Job {
        assert_eq!(self.outcome(id), Outcome::Exited(Exit::Code(0)));
        self.job(id)
    }

    /// Submits a job and sees it succeed.
    pub(crate) fn run(&mut self, demand: Demand) -> Job {
        let id = self.submit(demand);
        self.succeed(id)
    }

    /// How often the master has given a call or an order of this name.
    pub(crate) fn count(&self, name: &str) -> usize {
        self.behaviour.log.iter().filter(|it| *it == name).count()
    }

    pub(crate) fn log(&self) -> String {
        self.behaviour.log.join(" ")
    }
}

pub(crate) fn submitter(name: &str) -> Submitter {
    Submitter { name: Name::from(name), groups: Vec::new() }
}
