//! The scheduler's side of the master's calls, and placeholders that start and end.

use std::time::Duration;

use topcluster_control::Command;
use topcluster_engine::{AllocationId, SchedulerCall as Call, SchedulerReport as Report, Time};
use topcluster_model::{
    Inventory, JobEnd, JobRole, Keeper, Obstacle, OwnerQuery, SaveCause, SchedulerError,
    SchedulerJob, SchedulerJobState,
};
use topcluster_protocol::host::HostToMaster;
use topcluster_protocol::node::Enrolment;

use crate::scheduler::State;
use crate::simulation::{Caller, Event};
use crate::{Behaviour, Mishap, Placeholder, Simulation, Work, host};

/// How long an ended placeholder is still listed.
const LISTED_FOR: Duration = Duration::from_secs(120);

fn unanswered() -> SchedulerError {
    SchedulerError::Unanswered { reason: "it timed out".into() }
}

impl<B: Behaviour> Simulation<B> {
    pub(crate) fn call(&mut self, call: Call) {
        self.last_call = self.last_call.max(self.now() + self.behaviour.latency());
        let Call::Submit { allocation, plan } = call else {
            return self.agenda.add(self.last_call, Event::Call(call, self.agenda.now));
        };
        let Some(alloc) = self.control.engine().allocation(allocation) else { return };
        let token = self.config.secret.as_ref().map(|secret| secret.keeper_token(allocation));
        let placeholder = Placeholder {
            // Only an array's handle serves no job.
            is_held: self.control.job_in(allocation).is_none(),
            token: token.unwrap_or_default(),
            is_resumable: alloc.saves.is_some(),
            ..Placeholder::new(alloc.demand.owner.clone(), plan, alloc.demand.shape)
        };
        self.agenda.add(self.last_call, Event::Submission(allocation, Box::new(placeholder)));
    }

    pub(crate) fn answer(&mut self, command: Command) {
        let event = match command {
            Command::FromScheduler(report) => Event::SchedulerSaid(report),
            other => Event::Answer(Box::new(other)),
        };
        self.agenda.add(self.agenda.now + self.behaviour.latency(), event);
    }

    fn inventory(&self) -> Report {
        let (hosts, queues) = (self.scheduler.hosts.clone(), self.scheduler.queues.clone());
        Report::Listed(Inventory { hosts, queues, requeues_by_default: true })
    }

    /// Tells the master at once of the scheduler's hosts and queues.
    pub fn list_site(&mut self) {
        drop(self.command(Command::FromScheduler(self.inventory())));
    }

    pub(crate) fn serve_submission(&mut self, mark: AllocationId, placeholder: Box<Placeholder>) {
        let outage = self.scheduler.is_down.then(|| Mishap::Fails(unanswered()));
        let result = match outage.or_else(|| self.scheduler.mishaps.pop_front()) {
            Some(Mishap::Fails(error)) => Err(error),
            Some(Mishap::Unanswered(delay)) => {
                self.agenda.add(self.now() + delay, Event::LateSubmission(mark, placeholder));
                Err(unanswered())
            }
            None => {
                self.accept(mark, *placeholder);
                Ok(mark.to_string())
            }
        };
        self.answer(Command::FromScheduler(Report::Submitted { allocation: mark, result }));
    }

    /// A master that was restored from a backup may use a mark again, which ends the older job.
    pub(crate) fn accept(&mut self, mark: AllocationId, placeholder: Placeholder) {
        self.end_placeholder(mark, JobEnd::Cancelled);
        self.scheduler.enqueue(mark, placeholder);
    }

    pub(crate) fn serve(&mut self, call: Call, asked: Time) {
        let report = match self.scheduler.is_down {
            false => self.carry_out_call(call, asked),
            true => match call {
                Call::ListSite => Some(Report::ListingFailed),
                Call::Trim { allocation, .. }
                | Call::Unregister { allocation: Some(allocation), .. } => {
                    Some(Report::Unanswered(allocation))
                }
                Call::SubmitInner(allocation) => {
                    Some(Report::InnerSubmitted { allocation, result: Err(unanswered()) })
                }
                Call::Enrol(place) => {
                    return self.answer(Command::Enrolled(place, Err(unanswered())));
                }
                _ => None,
            },
        };
        report.into_iter().for_each(|report| self.answer(Command::FromScheduler(report)));
    }

    fn carry_out_call(&mut self, call: Call, asked: Time) -> Option<Report> {
        let scheduler = &mut self.scheduler;
        match call {
            Call::Revise { id, hosts, .. } => {
                scheduler.placeholders.get_mut(&id.parse().ok()?)?.plan.hosts = hosts;
                scheduler.changed = true;
            }
            Call::Cancel { id, allocation } => match id.parse() {
                Ok(mark) => self.end_placeholder(mark, JobEnd::Cancelled),
                Err(_) => drop(scheduler.inner_jobs.remove(&allocation)),
            },
            Call::Requeue { id, .. } => self.requeue(id.parse().ok()?),
            Call::Retain { id, restarts } => {
                let mark = id.parse().ok()?;
                let job =
                    scheduler.placeholders.get(&mark).filter(|job| job.restarts == restarts)?;
                match job.end() {
                    None => self.end_placeholder(mark, JobEnd::Requeued),
                    Some(JobEnd::TimedOut | JobEnd::Preempted | JobEnd::NodeFailed) => {}
                    Some(_) => return None,
                }
                // Slurm lets such a job wait for two minutes, unless it is told otherwise.
                self.scheduler.placeholders.get_mut(&mark)?.is_held = true;
                self.enqueue_again(mark);
            }
            Call::Restart { id, hosts, shape, .. } => {
                let mark = id.parse().ok()?;
                scheduler
                    .placeholders
                    .get(&mark)
                    .filter(|job| matches!(job.state, State::Pending(_)))?;
                scheduler.end(mark, JobEnd::Requeued, asked);
                let mut job = scheduler.placeholders.remove(&mark)?;
                job.is_held = hosts.allowed.iter().next().is_none();
                (job.shape, job.plan.hosts) = (shape, hosts);
                scheduler.enqueue(mark, job);
            }
            Call::Submit { .. } | Call::Trim { .. } => {}
            Call::Poll(queries) => return Some(self.poll(queries)),
            Call::ListSite => {
                let vms = scheduler.guests.iter().copied().collect();
                self.answer(Command::FromScheduler(Report::GuestsListed { asked, vms }));
                return Some(self.inventory());
            }
            Call::Enrol(place) => {
                let (files, hosts, script) = Default::default();
                self.answer(Command::Enrolled(place, Ok(Enrolment { files, hosts, script })));
            }
            Call::SubmitInner(allocation) => return self.submit_inner(allocation),
            Call::Unregister { allocation, vms } => {
                scheduler.guests.retain(|vm| !vms.contains(vm));
                scheduler.inner_jobs.retain(|id, (_, place)| {
                    Some(*id) != allocation && place.vm.is_none_or(|vm| !vms.contains(&vm))
                });
                return allocation.map(Report::Unregistered);
            }
        }
        None
    }

    fn submit_inner(&mut self, allocation: AllocationId) -> Option<Report> {
        let alloc = self.control.engine().allocation(allocation)?;
        let (id, place) = (format!("inner-{allocation}"), alloc.place(0));
        let job = SchedulerJob {
            attempt: allocation,
            role: JobRole::Inner,
            id: id.clone(),
            owner: alloc.demand.owner.to_string(),
            state: SchedulerJobState::Pending { reason: "None".into(), obstacle: Obstacle::Other },
            restarts: 0,
            is_preempted: false,
            time_limit: None,
            time_used: None,
            exit_code: None,
        };
        self.scheduler.inner_jobs.entry(allocation).or_insert((job, place));
        self.start_payload(place.host, place.node);
        Some(Report::InnerSubmitted { allocation, result: Ok(id) })
    }

    /// A query waits for its turn, as in the master, and counts as asked only then.
    fn poll(&mut self, queries: Vec<OwnerQuery>) -> Report {
        let (scheduler, now) = (&mut self.scheduler, self.agenda.now);
        let is_old =
            |it: &Placeholder| matches!(it.state, State::Ended(_, at) if now - at >= LISTED_FOR);
        scheduler.placeholders.retain(|_, placeholder| !is_old(placeholder));
        // A user's own job bears no mark, and is found only by its id.
        let named = |mark: &AllocationId| {
            let mut known = queries.iter().flat_map(|query| &query.placeholders);
            known.find(|(_, id)| id.parse().ok() == Some(*mark)).map(|(attempt, _)| *attempt)
        };
        let found = scheduler.placeholders.iter().filter_map(|(mark, placeholder)| {
            Some((if placeholder.is_own() { named(mark)? } else { *mark }, mark, placeholder))
        });
        let placeholders = found.map(|(attempt, mark, placeholder)| SchedulerJob {
            attempt,
            role: JobRole::Placeholder,
            id: mark.to_string(),
            owner: placeholder.owner.to_string(),
            state: match placeholder.state {
                State::Pending(_) => {
                    let obstacle = scheduler.obstacle_to(placeholder);
                    SchedulerJobState::Pending { reason: format!("{obstacle:?}"), obstacle }
                }
                State::Running { .. } => SchedulerJobState::Running,
                State::Ended(end, _) => SchedulerJobState::Ended(end),
            },
            restarts: placeholder.restarts,
            is_preempted: placeholder.is_preempted,
            time_limit: placeholder.plan.wall_time,
            time_used: None,
            exit_code: placeholder.exit_code,
        });
        let owners = Vec::from_iter(queries.iter().map(|query| query.owner.clone()));
        let jobs = placeholders.chain(scheduler.inner_jobs.values().map(|(job, _)| job.clone()));
        let jobs = jobs.filter(|job| owners.contains(&job.owner)).collect();
        Report::Polled { asked: now, queries, jobs }
    }

    /// Makes the scheduler look at its queue again, after a change to its obstacles.
    pub fn reschedule(&mut self) {
        self.scheduler.changed = true;
    }

    pub(crate) fn start_placeholders(&mut self) -> bool {
        let started = self.scheduler.pass(self.agenda.now);
        for &mark in &started {
            let at = self.now() + self.behaviour.duration(&Work::Dispatch);
            let placeholder = &self.scheduler.placeholders[&mark];
            let allocation = placeholder.allocation(mark);
            let event = match placeholder.is_own() {
                true => Event::Exec(Caller { mark, start: allocation, since: at }),
                false => Event::Dispatched { mark, allocation },
            };
            self.agenda.add(at, event);
        }
        !started.is_empty()
    }

    /// Has the jobs saved that are in the way of the first in the queue. Their grace time is long enough.
    pub(crate) fn preempt_borrowers(&mut self) -> bool {
        let victims = std::mem::take(&mut self.scheduler.victims);
        victims.iter().for_each(|mark| self.sound_alarm(*mark, SaveCause::Preemption));
        !victims.is_empty()
    }

    /// Finds a placeholder only while it runs as this allocation.
    pub(crate) fn running(
        &mut self,
        mark: AllocationId,
        allocation: AllocationId,
    ) -> Option<&mut Placeholder> {
        let placeholder = self.scheduler.placeholders.get_mut(&mark);
        placeholder.filter(|it| !it.shares().is_empty() && it.allocation(mark) == allocation)
    }

    pub(crate) fn start_keepers(&mut self, mark: AllocationId, attempt: AllocationId) {
        let Some(placeholder) = self.running(mark, attempt) else { return };
        let (shares, token) = (placeholder.shares().to_vec(), placeholder.token.clone());
        let (hosts, owner) = (shares.len() as u32, placeholder.owner.clone());
        for (position, (id, cores)) in (0..).zip(shares) {
            let told = Keeper { attempt, token: token.clone(), position, hosts, cores };
            let keeper = host::Keeper { told, user: owner.clone(), mark, lost_vms: Vec::new() };
            self.report(id, HostToMaster::KeeperArrived(keeper.seen()));
            self.host_mut(id).keepers.insert(attempt, keeper);
        }
    }

    /// A scheduler that is not polled tells of the end, and forgets the placeholder.
    pub fn end_placeholder(&mut self, mark: AllocationId, end: JobEnd) {
        let Some(shares) = self.scheduler.end(mark, end, self.agenda.now) else { return };
        let allocation = self.scheduler.placeholders[&mark].allocation(mark);
        if self.config.engine.poll_interval.is_none() {
            self.scheduler.placeholders.remove(&mark);
            self.answer(Command::FromScheduler(Report::Ended { allocation, end }));
        }
        for (host, _) in shares {
            match self.host_mut(host).keepers.contains_key(&allocation) {
                true if self.scheduler.is_up(host) => self.end_keeper(host, allocation),
                true => {
                    let at = self.now() + self.config.engine.lease / 2;
                    self.agenda.add(at, Event::KeeperExits(host, allocation));
                }
                false => {}
            }
        }
    }

    /// Stops a running placeholder. When it starts again, its keepers speak for the next attempt.
    pub fn requeue(&mut self, mark: AllocationId) {
        if self.scheduler.placeholders.get(&mark).is_some_and(|it| !it.shares().is_empty()) {
            self.end_placeholder(mark, JobEnd::Requeued);
            self.enqueue_again(mark);
        }
    }

    fn enqueue_again(&mut self, mark: AllocationId) {
        if let Some(mut old) = self.scheduler.placeholders.remove(&mark) {
            old.own.iter_mut().for_each(|own| own.adopted = None);
            let (restarts, is_preempted, exit_code) = (old.restarts + 1, false, None);
            self.scheduler.enqueue(mark, Placeholder { restarts, is_preempted, exit_code, ..old });
        }
    }
}
