//! The way from a command, a timer or an action of the engine to the code that handles it.

use std::sync::Arc;

use topcluster_engine::{Action, Engine, Event, HostOrder, SchedulerCall, Time};

use crate::timer::Timer;
use crate::{Command, CommandError, Config, Control, Effect, Reply, Task};

impl Control {
    /// A master whose state is never stored. See [`Control::restore`] for the other kind.
    pub fn new(config: Config, now: Time) -> Self {
        let engine = Engine::new(config.engine.clone(), now);
        let mut control =
            Self { config: Arc::new(config), now, began: now, engine, ..Self::default() };
        control.begin_upkeep();
        control
    }

    /// Jobs that were accepted keep the limits under which they were.
    fn reconfigure(&mut self, config: Config) {
        self.engine.reconfigure(config.engine.clone());
        self.config = Arc::new(config);
        self.begin_upkeep();
        self.review_images();
        self.consider_warming();
    }

    #[inline]
    pub fn handle(&mut self, now: Time, command: Command) -> Result<Reply, CommandError> {
        self.set_time(now);
        let reply = self.carry_out(command);
        self.settle();
        reply
    }

    fn carry_out(&mut self, command: Command) -> Result<Reply, CommandError> {
        match command {
            Command::Submit(submit) => return self.submit(*submit).map(Reply::Accepted),
            Command::Enqueue { name, demand, submission } => {
                return self.enqueue(name, demand, submission).map(Reply::Accepted);
            }
            Command::Size(submitter, document) => {
                return self.sizing_request(&submitter, &document);
            }
            Command::CheckSoftware(submitter, software) => {
                let demand = self.admit_software(&submitter, &software, None)?.demand;
                return Ok(Reply::Warnings(self.deprecations(&demand.needs.stack)));
            }
            Command::Adopt(adopt) => return self.adopt(*adopt).map(Reply::Adoption),
            Command::Cancel(id) => self.cancel(id),
            Command::CancelAll { ids, only_queued, by } => {
                let cancel = if only_queued { Self::cancel_if_queued } else { Self::cancel_by };
                ids.into_iter().for_each(|id| cancel(self, id, Some(&by)));
            }
            Command::Hold(id) => self.set_held(id, true)?,
            Command::Release(id) => self.set_held(id, false)?,
            Command::Checkpoint(id) => self.checkpoint(id)?,
            Command::Resume { id, may_rewind } => self.resume_job(id, may_rewind)?,
            Command::Rerun(rerun) => self.rerun(*rerun)?,
            Command::Deploy(owner, service) => return self.deploy(&owner, *service),
            Command::Scale(key, hit_rate) => {
                return self.change_service(key, |it| it.scale(hit_rate));
            }
            Command::Stop(key) => return self.change_service(key, |it| it.stop()),
            Command::RefreshListing { fresh_for } => self.engine.refresh_listing(fresh_for),

            Command::AddApplication(bundle) => return Ok(self.add_application(bundle)?),
            Command::RemoveApplication { name, version } => {
                self.remove_application(&name, &version)?
            }
            Command::SetDefault { name, version } => self.set_default(&name, version.as_deref())?,
            Command::Deprecate { name, version, message } => {
                self.set_deprecation(&name, &version, message.as_deref())?
            }
            Command::Prepare(owner, wanted) => {
                return self.prepare(owner, *wanted).map(Reply::Accepted);
            }
            Command::Drain { host, reason, moves_jobs } => {
                let host = self.engine.host_named(&host).ok_or(CommandError::NoSuchHost(host))?;
                self.engine.handle(Event::Drain { host, reason });
                if moves_jobs {
                    self.move_jobs_off(host);
                }
            }
            Command::Pause => self.engine.handle(Event::Pause(true)),
            Command::Unpause => {
                self.engine.handle(Event::Pause(false));
                self.release_restored();
            }
            Command::Reconfigure(config) => self.reconfigure(*config),
            Command::RollBackImage(name) => self.roll_back_image(name)?,
            Command::RemoveImage(name) => self.remove_image(name)?,
            Command::Evict(vm) => self.engine.evict(vm)?,
            Command::Pin(vm, pinned) => self.engine.pin(vm, pinned)?,
            Command::OpenShell(vm, shell) => return self.open_shell(vm, shell).map(Reply::Node),

            Command::FromHost(link, message) => self.host_said(link, message),
            Command::LinkClosed(link) => self.link_closed(link),
            Command::FromScheduler(report) => self.scheduler_said(report),
            Command::Enrolled(place, enrolment) => self.enrol(place, enrolment),

            Command::Recalled(id, progress) => self.recalled(id, progress),
            Command::OrderFailed { allocation, reason } => {
                self.engine.handle(Event::Fail { allocation, reason });
            }
            Command::BuildLost(key) => self.engine.forget_build(&key),
            Command::MasterHas(stock) => self.master_has(*stock),
            Command::ShareChecked { owner, is_over } => self.share_checked(owner, is_over),
            Command::Planned(key, plan) => self.adopt_plan(&key, *plan),
            Command::Grouped(topology) => self.grouped(topology),
        }
        Ok(Reply::Done)
    }

    /// When [`Control::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Option<Time> {
        self.timers.next().into_iter().chain(self.engine.poll_timeout()).min()
    }

    pub fn handle_timeout(&mut self, now: Time) {
        self.set_time(now);
        self.engine.handle_timeout();
        self.settle();
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Services => self.advance_services(),
                Timer::Probe(host) => self.probe(host),
                Timer::AgeReadings => self.age_readings(),
                Timer::Group => self.request_grouping(),
                Timer::CheckShare(owner) => self.emit(Effect::Task(Task::CheckShare(owner))),
                Timer::Prune(job) => self.ask_to_prune(job),
                Timer::ReviewImages => self.review_images(),
                Timer::Warm => self.warm(),
                Timer::Sample => self.take_sample(),
                Timer::ForgetJobs => self.forget_jobs(),
                Timer::PruneUploads => self.prune_uploads(),
                Timer::Sweep => self.sweep(),
            }
            self.settle();
        }
    }

    /// Decisions that depend on many commands, such as which placeholders go to the scheduler, are
    /// put off until the other effects have been taken.
    #[inline]
    pub fn poll_effect(&mut self) -> Option<Effect> {
        if self.effects.is_empty() {
            self.engine.schedule();
            self.settle();
        }
        self.effects.pop_front()
    }

    /// Sets the time that statuses are given for. Commands and timeouts set it too.
    pub fn set_time(&mut self, now: Time) {
        self.now = now;
        self.engine.set_time(now);
    }

    /// Follows a change through to all that depends on it. The engine's actions come first, so that
    /// the rest sees every job in step with its allocation.
    pub(crate) fn settle(&mut self) {
        loop {
            if let Some(action) = self.engine.poll_action() {
                self.follow(action);
            } else if let Some(id) = self.arrays_to_cancel.pop() {
                self.cancel(id);
            } else if let Some((id, progress)) = self.announcements.pop_front() {
                self.tell_dependents(id, progress);
            } else if let Some(id) = self.arrays_to_review.pop_first() {
                self.review_array(id);
            } else {
                return;
            }
        }
    }

    fn follow(&mut self, action: Action) {
        match action {
            Action::Scheduler(call) => {
                match call {
                    SchedulerCall::Submit { allocation, .. } => {
                        self.allocation_began(allocation);
                        self.consider_warming();
                    }
                    SchedulerCall::Enrol(place) => self.enrolled.extend(place.vm),
                    _ => {}
                }
                self.emit(Effect::Scheduler(call));
            }
            Action::Host(host, order) => {
                if let HostOrder::Obtain { create: Some(_), .. } = order {
                    self.consider_warming();
                }
                if let HostOrder::Launch(place) = order
                    && place.node.rank == 0
                {
                    self.payload_launched(place.node.attempt);
                }
                if let Some(link) = self.links.of(host) {
                    self.emit(Effect::Order(link, order));
                }
            }
            Action::Ended(alloc) => self.allocation_ended(*alloc),
        }
    }
}
