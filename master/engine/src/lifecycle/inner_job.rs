//! The scheduler's job that runs the payload on `registered` nodes.
//!
//! A script knows only the inner job's id, so what is done to that job is done to the allocation.

use std::time::Duration;

use topcluster_model::{
    JobEnd, Name, SchedulerError, SchedulerJob, SchedulerJobId, SchedulerJobState,
};

use super::poll::EAGER_POLL;
use super::verdict::was_started_again;
use crate::allocation::NodeFailure;
use crate::timer::Timer;
use crate::{Allocation, AllocationId, AllocationState, Ending, Engine, SchedulerCall, Time};

impl Engine {
    pub(crate) fn inner_submitted(
        &mut self,
        alloc: &mut Allocation,
        result: Result<SchedulerJobId, SchedulerError>,
    ) {
        match result.map(Name::from) {
            Ok(id) => {
                self.placeholders.by_id.insert(id.clone(), alloc.id);
                alloc.inner_job = Some(id);
            }
            Err(error) => self.inner_lost(alloc, error.to_string()),
        }
    }

    /// Returns whether the inner job still runs its allocation's payload.
    pub(super) fn inner_seen(&mut self, seen: SchedulerJob) -> bool {
        let SchedulerJob { attempt: allocation, id, state, restarts, .. } = seen;
        let end = match (self.allocation(allocation), state) {
            // It was submitted just as its allocation was given up, and its nodes are gone.
            (None, SchedulerJobState::Pending { .. }) => {
                self.call(SchedulerCall::Cancel { allocation, id: id.into() });
                return false;
            }
            (alloc, _) if alloc.and_then(|it| it.inner_job.as_deref()) != Some(&id) => {
                return false;
            }
            _ if restarts > 0 => JobEnd::Requeued,
            (_, SchedulerJobState::Ended(end)) => end,
            (_, SchedulerJobState::Pending { .. }) => return false,
            (alloc, SchedulerJobState::Running) => {
                // The payload may yet wait a long time for its files.
                if alloc.is_some_and(|it| matches!(it.state, AllocationState::Launching)) {
                    self.timers.stop(&Timer::Deadline(allocation));
                }
                return true;
            }
        };
        self.with(allocation, |engine, alloc| engine.inner_ended(alloc, end));
        false
    }

    /// Once the payload runs, its node tells how it ends.
    fn inner_lost(&mut self, alloc: &mut Allocation, reason: String) {
        if matches!(alloc.state, AllocationState::Launching) {
            self.end(alloc, Ending::Fault(reason));
        }
    }

    fn inner_ended(&mut self, alloc: &mut Allocation, end: JobEnd) {
        let Some(started) = alloc.marks.started else {
            return self.inner_lost(alloc, "its inner job ended before the payload started".into());
        };
        // Only the first report after an exit can tell of a script that requeued itself and left.
        let is_its_own =
            alloc.ending().is_none() || alloc.placeholder.unconfirmed && alloc.demand.is_batch_job;
        match (end, alloc.placeholder.id.clone()) {
            (JobEnd::Requeued, Some(id)) if is_its_own && alloc.placeholder.end.is_none() => {
                self.call(SchedulerCall::Requeue { allocation: alloc.id, id });
                self.placeholder_ended(alloc, end);
            }
            _ if was_started_again(end, started) => {}
            (JobEnd::Cancelled | JobEnd::CancelledAtOnce { .. }, _) => {
                self.end(alloc, Ending::Cancelled)
            }
            _ => {}
        }
    }

    /// A node cannot tell a fault from an `scancel` or a requeue of the inner job, and the
    /// scheduler tells only once that job's processes have gone. So such a failure waits for it.
    pub(crate) fn node_faulted(&mut self, alloc: &mut Allocation, rank: u32, reason: String) {
        match &mut alloc.state {
            AllocationState::Running { failure } if alloc.inner_job.is_some() => {
                failure.get_or_insert(NodeFailure { rank, reason, at: self.now });
                self.set_deadline(alloc);
                self.poll_owner_within(&alloc.demand.owner, Duration::ZERO);
            }
            _ => self.fault(alloc, rank, reason),
        }
    }

    /// Called after a poll, once the ends of the inner jobs in it have had their effect.
    pub(super) fn review_failure(&mut self, id: AllocationId, asked: Time, still_runs: bool) {
        let Some(alloc) = self.allocation(id) else { return };
        let AllocationState::Running { failure: Some(failure) } = &alloc.state else { return };
        if still_runs || asked < failure.at {
            self.poll_owner_within(&alloc.demand.owner.clone(), EAGER_POLL);
        } else {
            self.with(id, Self::confirm_failure);
        }
    }

    pub(super) fn confirm_failure(&mut self, alloc: &mut Allocation) {
        if let AllocationState::Running { failure } = &mut alloc.state
            && let Some(NodeFailure { rank, reason, .. }) = failure.take()
        {
            self.fault(alloc, rank, reason);
        }
    }

    fn fault(&mut self, alloc: &mut Allocation, rank: u32, reason: String) {
        self.blame(alloc, rank, &reason);
        self.end(alloc, Ending::Fault(reason));
    }
}
