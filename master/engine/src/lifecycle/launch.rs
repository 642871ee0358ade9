//! From prepared nodes to a running payload, through the scheduler if the nodes are `registered`.

use std::time::Duration;

use topcluster_model::{Exit, HoldEnd, RunMode};

use crate::job::Step;
use crate::timers::Timer;
use crate::{Action, Ending, Engine, Job, Phase, RecordKey, Time};

impl Engine {
    pub(super) fn join(&mut self, job: &mut Job) {
        self.enter(job, Phase::Joining);
        if job.attempt.mode == RunMode::Registered {
            job.attempt.enrolled = true;
            job.attempt.open = job.attempt.nodes.len();
            for rank in job.attempt.ranks() {
                self.order(job, rank, Step::Joining);
            }
            self.set_deadline(job);
        }
    }

    pub(crate) fn joined(&mut self, job: &mut Job, rank: u32) {
        Self::answered(job, rank, &Step::Joining, Step::Idle);
    }

    pub(super) fn launch(&mut self, job: &mut Job) {
        self.enter(job, Phase::Launching);
        job.attempt.launched = true;
        for rank in job.attempt.ranks() {
            if let Some(vm) = job.attempt.place(rank).vm.and_then(|vm| self.pool.vms.get_mut(&vm)) {
                vm.tenant = Some(job.demand.owner.clone());
                let key = RecordKey::Vm(vm.id);
                self.changed(key);
            }
            self.order(job, rank, Step::Launched);
        }
        if job.attempt.enrolled {
            self.act(Action::SubmitInner { attempt: job.attempt.id });
            self.set_deadline(job);
        }
    }

    pub(crate) fn inner_runs(&mut self, job: &mut Job) {
        if job.attempt.phase == Phase::Launching {
            self.timers.stop(&Timer::Deadline(job.id));
        }
    }

    /// Once the payload runs, its node tells how it ends.
    pub(crate) fn inner_lost(&mut self, job: &mut Job, reason: String) {
        if job.attempt.phase == Phase::Launching {
            self.end(job, Ending::Fault(reason));
        }
    }

    /// The script knows only the inner job's id, so what is done to that is done to the job.
    pub(crate) fn inner_ended(&mut self, job: &mut Job, end: HoldEnd) {
        let attempt = &job.attempt;
        let Some(started) = attempt.marks.started else {
            return self.inner_lost(job, "its inner job ended before the payload started".into());
        };
        // Only the first word after an exit can tell of a script that requeued itself and left.
        let is_its_own =
            attempt.ending.is_none() || attempt.hold.unconfirmed && job.demand.is_batch_job;
        match (end, &attempt.hold_id) {
            (HoldEnd::Requeued, Some(id)) if is_its_own && attempt.hold.end.is_none() => {
                self.act(Action::RequeueHold { attempt: attempt.id, id: id.clone() });
                self.hold_ended(job, end);
            }
            // A controller that lost its state has started it a second time.
            (HoldEnd::CancelledAtOnce { started: again }, _)
                if Time::after_epoch(Duration::from_secs(again)) > started => {}
            (HoldEnd::Cancelled | HoldEnd::CancelledAtOnce { .. }, _) => {
                self.end(job, Ending::Cancelled);
            }
            _ => {}
        }
    }

    pub(crate) fn started(&mut self, job: &mut Job) {
        if job.attempt.phase == Phase::Launching {
            self.enter(job, Phase::Running);
            job.attempt.marks.started = Some(self.now);
            self.credit_hosts(job);
            self.trim_hold(job);
        }
    }

    pub(crate) fn exited(&mut self, job: &mut Job, exit: Exit) {
        // `Started` is not repeated once there is a later result.
        self.started(job);
        if job.attempt.phase == Phase::Running {
            self.end(job, Ending::Exited(exit));
            // Scripts requeue themselves and exit, and the scheduler's signal may come too late.
            // Any payload may fail because a pre-emption has ended its steps.
            let may_be_preempted = exit.code() != 0 && self.config.poll_interval.is_some();
            if job.demand.rerunnable && (job.demand.is_batch_job || may_be_preempted) {
                job.attempt.hold.unconfirmed = true;
                self.poll_owner_within(&job.demand.owner, Duration::ZERO);
            }
        }
    }

    pub(crate) fn node_failed(&mut self, job: &mut Job, reason: String, site_fault: bool) {
        self.end(job, if site_fault { Ending::Fault(reason) } else { Ending::Failed(reason) });
    }
}
