//! The master's driver: it gives commands and time to the core, and carries out its effects.

use std::sync::Arc;

use topcluster_control::{
    Command, CommandError, Config, Control, Effect, Progress, Reply, RestoreError, Stored, Task,
};
use topcluster_engine::{HostId, HostOrder, Place, Time};
use topcluster_model::{RunMode, SchedulerHost, SchedulerQueue};

use crate::agenda::Agenda;
use crate::scheduler::Scheduler;
use crate::simulation::Event;
use crate::{Behaviour, Host, Order, Payload, Simulation, Store};

impl<B: Behaviour> Simulation<B> {
    /// All hosts are connected, and are in the queue `batch`.
    pub fn new(config: Config, hosts: Vec<Host>, store: Option<Store>, behaviour: B) -> Self {
        let queue = SchedulerQueue { name: "batch".into(), ..SchedulerQueue::default() };
        let listings = hosts.iter().enumerate().map(|(number, host)| SchedulerHost {
            name: format!("host{number}"),
            cores: host.cores,
            memory_mib: host.memory_mib,
            queues: vec![queue.name.clone()],
            ..SchedulerHost::default()
        });
        let stored = store.as_ref().map(|_| Stored::default());
        let control =
            stored.and_then(|it| Control::restore(config.clone(), Time::default(), it).ok());
        let mut simulation = Self {
            control: control.unwrap_or_else(|| Control::new(config.clone(), Time::default())),
            scheduler: Scheduler::new(listings.collect(), queue),
            agenda: Agenda::new(),
            serial: 0,
            storage: Default::default(),
            last_call: Time::default(),
            behaviour,
            hosts,
            store,
            config,
        };
        simulation.list_site();
        simulation.connect_all();
        simulation
    }

    pub fn reconfigure(&mut self, config: Config) {
        _ = self.command(Command::Reconfigure(Box::new(config.clone())));
        self.config = config;
    }

    /// Its effects wait for the next [`Simulation::flush`].
    #[inline]
    pub fn command(&mut self, command: Command) -> Result<Reply, CommandError> {
        self.behaviour.before_command(&command);
        self.control.handle(self.agenda.now, command)
    }

    /// Lets one thing happen that takes no time, and returns false if there is none. Events that
    /// are due come first, then the master's effects, and last the scheduler looks at its queue.
    pub fn step(&mut self) -> bool {
        let Some(event) = self.agenda.pop_due() else {
            return self.flush() || self.start_placeholders() || self.preempt_borrowers();
        };
        match event {
            Event::Call(call, asked) => self.serve(call, asked),
            Event::Submission(mark, placeholder) => self.serve_submission(mark, placeholder),
            Event::LateSubmission(mark, placeholder) => self.accept(mark, *placeholder),
            Event::SchedulerSaid(report) => drop(self.command(Command::FromScheduler(report))),
            Event::Answer(command) => drop(self.command(*command)),
            Event::Order(host, link, order) if self.host_mut(host).link == Some(link) => {
                self.obey(host, order);
            }
            Event::Report(host, link, report) if self.host_mut(host).link == Some(link) => {
                drop(self.command(Command::FromHost(link, report)));
            }
            Event::Order(..) | Event::Report(..) => {}
            Event::Dispatched { mark, allocation } => self.start_keepers(mark, allocation),
            Event::Exec(caller) => self.ask_for_adoption(caller),
            Event::Adopt(caller, adopt) => self.serve_adoption(caller, adopt),
            Event::Adopted(caller, link, answer) => self.hear_answer(caller, link, *answer),
            Event::SaveDue(host, node) => self.save_if_due(host, node),
            Event::ErrandDue(host, errand) => self.end_errand(host, *errand),
            Event::Due(host, node, serial) => self.complete(host, node, serial),
            Event::KeeperExits(host, allocation) => self.end_keeper(host, allocation),
        }
        true
    }

    /// When the next event is due, besides the master's timers.
    pub fn next_event(&self) -> Option<Time> {
        self.agenda.next_time()
    }

    /// When the next event or timer is due.
    pub fn next_time(&self) -> Option<Time> {
        self.agenda.next_time().into_iter().chain(self.control.poll_timeout()).min()
    }

    pub fn advance_to(&mut self, time: Time) {
        self.agenda.advance_to(time);
        self.control.handle_timeout(self.agenda.now);
    }

    /// Carries out the master's effects and stores its changes. Returns whether it had effects.
    pub fn flush(&mut self) -> bool {
        let mut had_effects = false;
        while let Some(effect) = self.control.poll_effect() {
            self.behaviour.before_effect(&effect, &self.control, &self.hosts);
            self.carry_out(effect);
            had_effects = true;
        }
        if let Some(store) = self.store.as_mut().filter(|_| self.behaviour.commits()) {
            let changes = self.control.take_changes().unwrap_or_default();
            self.behaviour.before_commit(&changes, &self.control);
            for (key, record) in changes.records {
                match record {
                    Some(record) => store.records.insert(key, record),
                    None => store.records.remove(&key),
                };
            }
        }
        had_effects
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Scheduler(call) => self.call(call),
            Effect::Order(link, order) => match order {
                HostOrder::Resolve(_) | HostOrder::Fetch { .. } => {
                    if let Some(order) = self.image_order(&order) {
                        self.send(link, Order::Message(Box::new(order)));
                    }
                }
                HostOrder::Install { place, .. } | HostOrder::Launch(place) => {
                    if let Some(payload) = self.payload_at(place) {
                        self.send(link, Order::Host(order, Some(payload)));
                    }
                }
                HostOrder::Obtain { node, .. } => {
                    let demand =
                        self.control.engine().allocation(node.attempt).map(|alloc| &alloc.demand);
                    let order = match demand.and_then(|it| it.checkpoint()) {
                        Some(from) => Order::Load(order, from.save),
                        None => Order::Host(order, None),
                    };
                    self.send(link, order);
                }
                _ => self.send(link, Order::Host(order, None)),
            },
            Effect::Message(link, message) => self.send(link, Order::Message(message)),
            Effect::LaunchNext { link, place, call } => {
                if let Some(payload) = self.payload_at(place) {
                    self.send(link, Order::Next(place, call, payload));
                }
            }
            Effect::Archive(archive) => {
                if let Some(store) = &mut self.store {
                    store.archive(archive);
                }
            }
            Effect::Recall(id) => {
                let progress = self.store.as_ref().and_then(|store| store.recall(id));
                self.answer(Command::Recalled(id, progress.unwrap_or(Progress::Failed)));
            }
            Effect::Task(Task::Plan(key, request)) => {
                self.answer(Command::Planned(key, Box::new(request.solve())));
            }
            Effect::Task(Task::Group(request)) => {
                self.answer(Command::Grouped(Arc::new(request.solve())));
            }
            Effect::Task(Task::CheckShare(owner)) => {
                self.answer(Command::ShareChecked { owner, is_over: false });
            }
            Effect::Task(_) => {}
        }
    }

    fn payload_at(&self, Place { node, .. }: Place) -> Option<Payload> {
        let (job, alloc) =
            (self.control.job_in(node.attempt)?, self.control.engine().allocation(node.attempt)?);
        let submission = self.store.as_ref().and_then(|store| store.submissions.get(&job.id));
        let payload = submission.map(|submission| &submission.payload);
        Some(Payload {
            job: job.id,
            demand: job.demand.clone(),
            has_vms: node.rank == 0 && alloc.nodes.iter().any(|node| node.vm.is_some()),
            has_barrier: B::HAS_BARRIERS && alloc.nodes.len() > 1,
            has_siblings: job.array.is_some() && payload.is_some_and(|it| !it.setup.own_allocation),
            awaits_inner_job: alloc.mode == RunMode::Registered,
            is_service: payload.is_some_and(|payload| payload.is_service),
        })
    }

    /// The master crashes, and starts again from the store. No host has reconnected yet.
    pub fn restart(&mut self, is_backup: bool) -> Result<(), RestoreError> {
        let stored = self.store.as_ref().map(|store| store.read(is_backup)).unwrap_or_default();
        self.control = Control::restore(self.config.clone(), self.agenda.now, stored)?;
        self.hosts.iter_mut().for_each(|host| host.link = None);
        self.agenda.retain(|it| {
            !matches!(
                it,
                Event::Call(..)
                    | Event::Submission(..)
                    | Event::SchedulerSaid(_)
                    | Event::Answer(_)
            )
        });
        Ok(())
    }

    pub fn connect_all(&mut self) {
        (0..self.hosts.len() as u32).for_each(|host| self.connect(HostId(host)));
    }
}
