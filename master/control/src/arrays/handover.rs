//! Giving an allocation to the next member when one has run in it.

use topcluster_engine::{AllocationId, Demand, Event, Time};
use topcluster_model::{Exit, JobId};

use crate::jobs::{Allocated, Handover};
use crate::{Control, Job, JobState, Outcome};

impl Control {
    /// Returns whether the allocation now serves the member after `ended`. A node that asks twice
    /// gets the same answer.
    pub(crate) fn next_in(&mut self, allocation: AllocationId, ended: JobId, exit: Exit) -> bool {
        let Some(&Job { id, array: Some(array), state: JobState::Allocated(allocated), .. }) =
            self.job_in(allocation)
        else {
            return false;
        };
        if id != ended {
            return allocated.handover.is_some_and(|handover| handover.from == ended);
        }
        // The call may have overtaken the node's report.
        self.engine.handle(Event::Started(allocation));
        if !allocated.is_last && self.hand_over(array, allocation, ended, exit).is_some() {
            return true;
        }
        let state =
            JobState::Allocated(Allocated { is_last: true, may_be_outdated: false, ..allocated });
        self.job_mut(id).into_iter().for_each(|job| job.state = state.clone());
        false
    }

    /// After a restore, only the node can tell which member it runs.
    pub(crate) fn doubt_member(&mut self, id: JobId) {
        let Some(array) = self.job(id).and_then(|job| self.arrays.get(&job.array?)) else { return };
        let shares = array.record.demand.resumable.is_none()
            && array.document.as_ref().is_none_or(|it| !it.first().setup.own_allocation);
        if let Some(Job { state: JobState::Allocated(allocated), .. }) = self.job_mut(id) {
            allocated.may_be_outdated = shares && !allocated.is_last;
        }
    }

    fn hand_over(
        &mut self,
        array: JobId,
        allocation: AllocationId,
        from: JobId,
        exit: Exit,
    ) -> Option<()> {
        if !self.arrays.get(&array)?.counterparts.is_empty() || !self.engine.may_reuse(allocation) {
            return None;
        }
        let alloc = self.engine.allocation(allocation)?.clone();
        let bound = alloc.marks.bound?;
        let (demand, run) = (alloc.demand.clone(), self.job(from)?.run_in(alloc));
        let handover = Some(Handover { from, at: self.now });
        let allocated = Allocated { handover, ..Allocated::new(allocation) };
        match self.next_member(array, Some(bound)).filter(|next| next.admitted.demand == *demand) {
            Some(next) => self.make_member(array, next, Some(allocated)),
            None => {
                let waiting = self.waiting_member(array, &demand, bound)?;
                self.give_up_turn(waiting);
                self.job_mut(waiting)?.state = JobState::Allocated(allocated);
                self.handed_over.insert(allocation, waiting);
            }
        }
        self.end_job(from, Outcome::Exited(exit), run);
        self.payload_launched(allocation);
        Some(())
    }

    /// Taking one of these spares the last members their wait for allocations of their own.
    fn waiting_member(&self, array: JobId, like: &Demand, bound: Time) -> Option<JobId> {
        let waits = |job: &&Job| match self.allocation_of(job) {
            Some(alloc) => alloc.is_pending() && !alloc.in_doubt,
            None => matches!(job.state, JobState::Queued),
        };
        let members = self.arrays.get(&array)?.members.iter().filter_map(|id| self.job(*id));
        members
            .filter(waits)
            .find(|job| job.faults.is_empty() && *job.demand == *like && job.may_take_over(bound))
            .map(|job| job.id)
    }
}
