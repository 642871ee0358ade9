//! What follows an attempt: the job's end, a new hold, or the same hold started again.

use topcluster_model::{AttemptId, HoldEnd};

use super::hold::verdict;
use crate::job::{Hold, Submission};
use crate::{Action, Attempt, Ending, Engine, Job, Phase};

impl Engine {
    pub(super) fn conclude(&mut self, job: &mut Job) {
        let was_requeued = job.attempt.hold.end == Some(HoldEnd::Requeued);
        let is_wanted = matches!(job.attempt.ending, Some(Ending::HoldLost | Ending::Exited(_)));
        if was_requeued && is_wanted && job.demand.is_batch_job && !job.attempt.hold.cancelling {
            return self.follow_requeue(job);
        }
        if let Some(id) = job.attempt.hold_id.clone().filter(|_| was_requeued) {
            self.act(Action::CancelHold { attempt: job.attempt.id, id });
        }
        if let (Some(Ending::HoldLost), Some(end)) = (&job.attempt.ending, job.attempt.hold.end) {
            job.attempt.ending = Some(verdict(job, end));
        }
        self.forget_hold(job);
        let is_safe = job.demand.rerunnable || !job.attempt.launched;
        match &job.attempt.ending {
            Some(Ending::Fault(_) | Ending::Withdrawn) if job.in_doubt => {
                job.withheld = true;
                self.queue_again(job);
            }
            Some(Ending::Fault(reason))
                if is_safe && job.faults.len() - job.requeues < self.config.max_requeues =>
            {
                job.faults.push(reason.clone());
                self.queue_again(job);
            }
            Some(Ending::Withdrawn) => self.queue_again(job),
            _ => self.enter(job, Phase::Ended),
        }
    }

    pub(super) fn queue_again(&mut self, job: &mut Job) {
        self.next_attempt(job);
        self.backlog.add(job);
    }

    /// The script keeps the scheduler's id and learns of its restart, as it would on its own.
    fn follow_requeue(&mut self, job: &mut Job) {
        let Attempt { hold_id, hold, .. } = self.next_attempt(job);
        job.faults.push("the scheduler requeued it".into());
        job.requeues += 1;
        self.enter(job, Phase::Holding);
        job.attempt.hold_id = hold_id;
        job.attempt.hold = Hold {
            submission: Submission::Settled(self.now),
            memory_mib: hold.memory_mib,
            wall_time: hold.wall_time,
            restarts: hold.restarts + 1,
            ..Hold::default()
        };
        self.watch_hold(job);
    }

    /// It has a new number, so that whatever is left of the old one is known for a stray.
    fn next_attempt(&mut self, job: &mut Job) -> Attempt {
        self.forget_hold(job);
        job.was_started |= job.attempt.marks.bound.is_some() || !job.attempt.shares.is_empty();
        self.enter(job, Phase::Waiting);
        let id = AttemptId { job: job.id, number: job.attempt.id.number + 1 };
        std::mem::replace(&mut job.attempt, Attempt::new(id, self.now))
    }
}
