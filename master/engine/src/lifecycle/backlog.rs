//! Accepting jobs, and those that wait in the engine for a placeholder.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_model::{AttemptId, JobId};

use crate::timers::Timer;
use crate::{Attempt, Demand, Engine, Job, Name, Phase, Purpose, RecordKey, Refusal, Time, Wait};

/// Submissions in flight at most. A full queue then wastes few calls, and none waits long.
const MAX_SUBMITTING: usize = 8;
const QUEUE_FULL_RETRY: Duration = Duration::from_secs(15);

/// A job's place in the queue. One that is tried again has waited its turn, and goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    first_try: bool,
    pub(crate) job: JobId,
}

impl Job {
    pub(crate) fn turn(&self) -> Turn {
        Turn { first_try: self.faults.is_empty(), job: self.id }
    }
}

/// A job that was cancelled or withheld meanwhile is dropped when its turn comes.
#[derive(Default)]
pub(crate) struct Backlog {
    pub(super) ready: BTreeSet<Turn>,
    pub(crate) paused: bool,
    short_of_hosts: Vec<Turn>,
    /// By an owner from whom the scheduler takes no more for now.
    over_limit: FxHashMap<Name, (String, Vec<Turn>)>,
}

impl Backlog {
    pub(crate) fn retry_owner(&mut self, owner: &Name) {
        self.ready.extend(self.over_limit.remove(owner).into_iter().flat_map(|(_, turns)| turns));
    }

    pub(super) fn retry_short_of_hosts(&mut self) {
        self.ready.extend(self.short_of_hosts.drain(..));
    }
}

impl Engine {
    /// Accepts a job, unless no host or image could ever run it.
    pub fn submit(&mut self, now: Time, demand: Demand) -> Result<JobId, Refusal> {
        self.admit(&demand)?;
        let id = self.reserve_ids(1);
        self.enqueue(now, id, demand);
        Ok(id)
    }

    pub fn admit(&mut self, demand: &Demand) -> Result<(), Refusal> {
        self.site.admit(demand)
    }

    /// The first of this many ids in a row.
    pub fn reserve_ids(&mut self, count: u64) -> JobId {
        self.last_job += count;
        self.changed(RecordKey::Totals);
        JobId(self.last_job + 1 - count)
    }

    /// For a demand that was admitted, and a reserved id that has not been used.
    pub fn enqueue(&mut self, now: Time, id: JobId, mut demand: Demand) {
        self.now = now;
        demand.needs = self.site.eligibility(&demand).needs.clone();
        self.count_request(&demand);
        let job = Job::new(id, demand, now);
        self.backlog.ready.insert(job.turn());
        self.jobs.insert(id, Box::new(job));
        self.changed(RecordKey::Totals);
        self.changed(RecordKey::Job(id));
    }

    fn count_request(&mut self, demand: &Demand) {
        let (now, half_life) = (self.now, self.config.demand_half_life);
        self.usage.count_queued(&demand.needs.stack, 1);
        if demand.purpose == Purpose::Payload {
            self.usage.requests.add(now, half_life);
        }
        for app in &demand.needs.stack {
            if demand.purpose == Purpose::Payload {
                self.usage.app_mut(app).requests.add(now, half_life);
            }
            self.changed(RecordKey::App(app.digest.clone()));
        }
    }

    pub(crate) fn submit_from_backlog(&mut self) {
        while !self.backlog.paused
            && self.holds.submitting.len() < MAX_SUBMITTING
            && self.holds.pending.len() < self.config.max_pending_holds
            && let Some(turn) = self.backlog.ready.pop_first()
        {
            let waiting =
                |job: &&mut Box<Job>| job.attempt.phase == Phase::Waiting && !job.withheld;
            let Some(job) = self.jobs.get_mut(&turn.job).filter(waiting) else { continue };
            if let Some((reason, turns)) = self.backlog.over_limit.get_mut(&job.demand.owner) {
                job.attempt.wait = Some(Wait::QueueFull(reason.clone()));
                turns.push(turn);
                continue;
            }
            let eligibility = self.site.eligibility(&job.demand);
            if eligibility.could_run_now(job.demand.shape) {
                self.with_job(turn.job, |engine, job| engine.submit_hold(job, &eligibility));
            } else {
                job.attempt.wait = Some(Wait::Hosts);
                self.backlog.short_of_hosts.push(turn);
            }
        }
    }

    pub(super) fn owner_is_over_limit(&mut self, owner: &Name, reason: String) {
        self.backlog.over_limit.entry(owner.clone()).or_default().0 = reason;
        self.timers.set_by(Timer::OwnerRetry(owner.clone()), self.now + QUEUE_FULL_RETRY);
    }

    /// Begins a new attempt, so that whatever is left of the old one is known for a stray.
    pub(super) fn queue_again(&mut self, job: &mut Job) {
        self.forget_hold(job);
        self.enter(job, Phase::Waiting);
        let id = AttemptId { job: job.id, number: job.attempt.id.number + 1 };
        job.attempt = Attempt::new(id, self.now);
        self.backlog.ready.insert(job.turn());
    }
}
