//! Placeholders: what they ask for, where they may start, and how they end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rustc_hash::FxHashSet;
use topcluster_model::{AttemptId, Exit, HoldEnd, JobId};

use super::lanes::Turn;
use super::poll::Watched;
use crate::job::{Attempt, Submission};
use crate::site::Eligibility;
use crate::timers::Timer;
use crate::{Action, Ending, Engine, HoldPlan, Job, Name, Phase, SubmitFailure, Time};

/// How many holds at the head of the queue have their preference kept fresh.
const HOLDS_REVISED: usize = 4;
/// How long after a lost answer the scheduler may still be working on the submission.
pub(super) const LATE_SUBMISSION: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Holds {
    /// Those who may have a placeholder.
    pub(crate) owners: BTreeMap<Name, Watched>,
    /// The placeholders at which no keeper has arrived.
    pub(crate) pending: BTreeSet<Turn>,
    /// Those whose submission has not been answered.
    pub(crate) submitting: FxHashSet<AttemptId>,
    /// Cores were taken or given back since the head of the queue was last looked at.
    pub(super) preferences_stale: bool,
}

impl Engine {
    pub(super) fn submit_hold(&mut self, job: &mut Job, eligibility: &Eligibility) {
        self.enter(job, Phase::Holding);
        job.attempt.hold.memory_mib = self.hold_memory_mib(job, eligibility);
        job.attempt.hold.wall_time = self.hold_wall_time(job, eligibility);
        let plan = HoldPlan {
            memory_mib: job.attempt.hold.memory_mib,
            wall_time: job.attempt.hold.wall_time,
            hosts: self.steer(job, eligibility, true),
            urgent: !job.faults.is_empty(),
        };
        job.attempt.hold.hosts = Some(plan.hosts.clone());
        job.attempt.hold.submission = Submission::Sent;
        self.watch_hold(job);
        self.holds.submitting.insert(job.attempt.id);
        self.act(Action::SubmitHold { attempt: job.attempt.id, plan });
    }

    pub(super) fn watch_hold(&mut self, job: &Job) {
        self.holds.owners.entry(job.demand.owner.clone()).or_default().open.insert(job.id);
        let is_pending = job.attempt.phase == Phase::Holding && job.attempt.shares.is_empty();
        if is_pending && self.holds.pending.insert(job.turn()) {
            self.backlog.lanes.add_pending(&job.demand.lane);
        }
    }

    pub(super) fn stop_pending(&mut self, job: &Job) {
        if self.holds.pending.remove(&job.turn()) {
            self.backlog.lanes.remove_pending(&job.demand.lane);
        }
    }

    pub(crate) fn hold_submitted(&mut self, id: AttemptId, result: Result<Name, SubmitFailure>) {
        self.holds.submitting.remove(&id);
        self.with_attempt(id, |engine, job| match result {
            Ok(hold_id) => engine.hold_found(job, hold_id),
            Err(SubmitFailure::Unanswered) => {
                job.attempt.hold.submission = Submission::Settled(engine.now + LATE_SUBMISSION);
            }
            Err(SubmitFailure::QueueFull(reason)) => match engine.wait_for_room(job, &reason) {
                true => engine.hold_never_existed(job),
                false => engine.hold_refused(job, format!("the scheduler refused: {reason}")),
            },
            Err(SubmitFailure::Refused(reason)) => match engine.unpadded_for_refusal(job) {
                Some(unpadded) => {
                    job.unpadded = unpadded;
                    engine.hold_never_existed(job);
                }
                None => engine.hold_refused(job, reason),
            },
        });
    }

    fn hold_refused(&mut self, job: &mut Job, reason: String) {
        job.attempt.hold.submission = Submission::Unsent;
        self.end(job, Ending::Failed(reason));
    }

    pub(super) fn hold_found(&mut self, job: &mut Job, id: Name) {
        job.attempt.hold.submission = Submission::Settled(self.now);
        job.attempt.hold_id = Some(id);
        self.backlog.lane_was_served(&job.demand.lane);
        self.trim_hold(job);
        // It could not be revised while it had no id.
        self.holds.preferences_stale = true;
        if job.attempt.hold.cancelling {
            self.cancel_hold(job);
        }
    }

    pub(super) fn hold_never_existed(&mut self, job: &mut Job) {
        job.attempt.hold.submission = Submission::Unsent;
        if job.attempt.phase == Phase::Holding {
            job.withheld |= job.in_doubt;
            self.queue_again(job);
        }
    }

    /// If its id is not known yet, the hold is cancelled when it is.
    pub(super) fn cancel_hold(&mut self, job: &mut Job) {
        if job.attempt.hold.end.is_some() {
            return;
        }
        job.attempt.hold.cancelling = true;
        if let Some(id) = job.attempt.hold_id.clone() {
            self.act(Action::CancelHold { attempt: job.attempt.id, id });
            self.poll_owner_within(&job.demand.owner, Duration::ZERO);
        }
    }

    pub(crate) fn hold_ended(&mut self, job: &mut Job, end: HoldEnd) {
        if job.attempt.phase == Phase::Waiting || job.attempt.hold.end.is_some() {
            return;
        }
        job.attempt.hold.end = Some(end);
        self.end(job, Ending::HoldLost);
        // A start that failed may have made the scheduler close a host.
        if matches!(
            end,
            HoldEnd::CancelledAtLaunch | HoldEnd::CancelledAtOnce { .. } | HoldEnd::Requeued
        ) {
            self.act(Action::ListSite);
        }
        if job.attempt.kept_shares().next().is_some() {
            self.timers.set(Timer::Lease(job.id), self.now + self.config.lease);
        }
    }

    pub(super) fn forget_hold(&mut self, job: &Job) {
        if let Some(owner) = self.holds.owners.get_mut(&job.demand.owner) {
            owner.open.remove(&job.id);
            owner.last_active = self.now;
        }
        self.stop_pending(job);
        self.timers.stop(&Timer::Lease(job.id));
    }

    pub(crate) fn revise_next_holds(&mut self) {
        if std::mem::take(&mut self.holds.preferences_stale) {
            self.revise_holds(HOLDS_REVISED);
        }
    }

    pub(super) fn revise_holds(&mut self, count: usize) {
        let next: Vec<_> = self.holds.pending.iter().take(count).map(|turn| turn.job).collect();
        next.into_iter().for_each(|id| self.revise_hold(id));
    }

    pub(crate) fn revise_hold(&mut self, id: JobId) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        let eligibility = self.site.eligibility(&job.demand);
        // A scheduler refuses to leave a job too few hosts; they are likely to come back.
        if let Some(hold_id) = job.attempt.hold_id.clone()
            && self.holds.pending.contains(&job.turn())
            && eligibility.could_run_now(job.demand.shape)
        {
            let is_next = self.holds.pending.iter().take(HOLDS_REVISED).any(|turn| turn.job == id);
            let hosts = self.steer(&mut job, &eligibility, is_next);
            if job.attempt.hold.hosts.as_ref() != Some(&hosts) {
                job.attempt.hold.hosts = Some(hosts.clone());
                self.act(Action::ReviseHold { attempt: job.attempt.id, id: hold_id, hosts });
            }
        }
        self.jobs.insert(id, job);
    }
}

/// What it means for a job that its hold ended before we let it.
pub(super) fn verdict(job: &Job, end: HoldEnd) -> Ending {
    let attempt = &job.attempt;
    let fault = |reason: &str| Ending::Fault(reason.into());
    match end {
        HoldEnd::Cancelled | HoldEnd::CancelledAtLaunch | HoldEnd::CancelledAtOnce { .. } => {
            if attempt.hold.cancelling {
                // Our own cancellation of a hold that would not end is not the user's.
                verdict(job, HoldEnd::Exited)
            } else if failed_to_launch(attempt, end) {
                fault("the scheduler cancelled its placeholder while starting it")
            } else {
                Ending::Cancelled
            }
        }
        HoldEnd::TimedOut if job.demand.is_batch_job && attempt.marks.started.is_some() => {
            Ending::Exited(Exit::TimedOut)
        }
        HoldEnd::TimedOut => Ending::Failed("the scheduler ended it at its time limit".into()),
        HoldEnd::OutOfMemory => Ending::Failed("the scheduler ended it for lack of memory".into()),
        HoldEnd::OverLimit => Ending::Failed("the scheduler ended it at a limit on CPU use".into()),
        HoldEnd::Preempted => fault("the scheduler pre-empted it"),
        HoldEnd::Requeued => fault("the scheduler requeued it"),
        HoldEnd::NodeFailed => fault("one of its hosts failed"),
        HoldEnd::Exited => fault("a keeper of its placeholder ended"),
        HoldEnd::Vanished => fault("the scheduler lost its placeholder"),
    }
}

/// Slurm cancels a hold that it cannot launch, and does not say who cancelled one.
fn failed_to_launch(attempt: &Attempt, end: HoldEnd) -> bool {
    match (attempt.marks.bound, end) {
        // It had hosts, and a prolog may have failed on one.
        (None, _) => end != HoldEnd::Cancelled || !attempt.shares.is_empty(),
        // A controller that lost its state has started it a second time.
        (Some(bound), HoldEnd::CancelledAtOnce { started }) => {
            Time::after_epoch(Duration::from_secs(started)) > bound
        }
        (Some(_), _) => false,
    }
}
