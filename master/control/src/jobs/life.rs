//! A job from its acceptance, through its attempts, to its end.

use std::sync::Arc;

use topcluster_engine::{Allocation, AllocationId, Ending, Event, Request};
use topcluster_model::{JobId, Name};

use super::{Allocated, Blockers, End, Run, unless_owner};
use crate::{Archive, Control, Effect, Job, JobState, Outcome, Progress, RecordKey, Task};

impl Control {
    /// Returns the first of this many ids in a row.
    pub(crate) fn reserve_ids(&mut self, count: u64) -> JobId {
        self.totals.last_job += count;
        self.changed(RecordKey::Totals);
        JobId(self.totals.last_job + 1 - count)
    }

    /// Takes on a new job or member, whose demand has been admitted.
    pub(crate) fn open_job(&mut self, job: Job) {
        let id = job.id;
        self.engine.count_demand(&job.demand);
        self.add_job(Box::new(job));
        self.await_dependencies(id);
    }

    pub(crate) fn add_job(&mut self, mut job: Box<Job>) {
        self.engine.share_needs(Arc::make_mut(&mut job.demand));
        match job.array {
            Some(array) => {
                self.arrays.get_mut(&array).into_iter().for_each(|it| _ = it.members.insert(job.id))
            }
            None => self.add_owned(&job.demand.owner, &job.name, job.id),
        }
        self.handed_over
            .extend(job.allocation().filter(|it| it.job != job.id).map(|it| (it, job.id)));
        self.changed(RecordKey::Job(job.id));
        let id = job.id;
        self.jobs.insert(id, job);
        self.keep_images_of(id);
    }

    pub(crate) fn add_owned(&mut self, owner: &Name, name: &Name, id: JobId) {
        self.owned.entry(owner.clone()).or_default().insert((name.clone(), id));
    }

    pub(crate) fn remove_owned(&mut self, owner: &Name, name: &Name, id: JobId) {
        let Some(owned) = self.owned.get_mut(owner) else { return };
        owned.remove(&(name.clone(), id));
        if owned.is_empty() {
            self.owned.remove(owner);
        }
    }

    pub(crate) fn has_nodes(&self, job: &Job) -> bool {
        job.allocation().is_some()
            && self.allocation_of(job).is_none_or(|it| it.marks.bound.is_some())
    }

    pub(crate) fn request_allocation(&mut self, id: JobId) {
        let (Some(demand), Some(job)) = (self.next_demand(id), self.job_mut(id)) else { return };
        job.state = JobState::Queued;
        let urgent = job.checkpoints.as_ref().map_or(!job.faults.is_empty(), |it| it.setbacks > 0);
        let request = Request { id: job.attempt(), demand, urgent, unpadded: job.unpadded };
        self.engine.request(request);
    }

    pub(crate) fn allocation_began(&mut self, allocation: AllocationId) {
        match self.job_mut(allocation.job) {
            Some(job) => job.state = JobState::Allocated(Allocated::new(allocation)),
            None => self.handle_submitted(allocation),
        }
    }

    pub(crate) fn payload_launched(&mut self, allocation: AllocationId) {
        let Some(&Job { id, array, .. }) = self.job_in(allocation) else { return };
        self.announce(id, Progress::Started);
        let placeholder =
            self.engine.allocation(allocation).and_then(|it| it.placeholder.id.clone());
        let now = self.now;
        if let Some(array) = array.and_then(|array| self.array_mut(array)) {
            array.record.started.get_or_insert(now);
            // An array without a handle goes by the id of the first placeholder that runs.
            array.record.scheduler_id = array.record.scheduler_id.take().or(placeholder);
        }
    }

    /// Ends the job that the allocation served, or tries it again.
    pub(crate) fn allocation_ended(&mut self, alloc: Allocation) {
        self.barriers.forget(alloc.id);
        let has_scratch = !alloc.demand.needs.stack.is_empty() && alloc.had_hosts();
        let is_in_use =
            self.job(alloc.id.job).and_then(Job::allocation).is_some_and(|it| it != alloc.id);
        if self.config.keep.is_some() && has_scratch && !is_in_use {
            self.emit(Effect::Task(Task::RemoveScratch(alloc.id.job)));
        }
        let (served, max_requeues) =
            (self.job_in(alloc.id).map(|job| job.id), self.config.engine.max_requeues);
        if self.handed_over.remove(&alloc.id).is_some() {
            // The member that it is named after may wait to be rerun.
            self.arrays_to_review.extend(self.array_with(alloc.id.job).map(|it| it.record.id));
        }
        let is_lost_node = alloc.in_doubt && self.services.has_node(alloc.id.job);
        if let Some(job) = served.and_then(|id| self.job_mut(id)) {
            job.unpadded = alloc.unpadded;
            job.was_started |= alloc.had_hosts();
        }
        if served.is_some_and(|id| self.keep_for_resuming(id, &alloc)) {
            return;
        }
        let Some((job, ending)) = served.and_then(|id| self.job_mut(id)).zip(alloc.ending()) else {
            return self.handle_ended(&alloc);
        };
        let may_rerun = job.demand.rerunnable || !alloc.launched;
        let may_be_outdated = matches!(job.state, JobState::Allocated(it) if it.may_be_outdated);
        let id = job.id;
        match ending {
            // Only the scheduler tries an adopted job again.
            _ if id.is_adopted() => {
                let (outcome, run) = (ending.into(), job.run_in(alloc));
                return self.end_job(id, outcome, run);
            }
            Ending::Requeued => {
                job.faults.push(Outcome::from(ending).to_string());
                (job.requeues, job.attempt) = (job.requeues + 1, job.attempt + 1);
                job.state = JobState::Allocated(Allocated::new(job.attempt()));
                let array = job.array.and_then(|array| self.arrays.get(&array));
                if array.is_some_and(|array| !array.record.blockers.is_empty()) {
                    self.give_up_turn(id);
                }
                return;
            }
            Ending::Withdrawn | Ending::Fault(_) if is_lost_node => {
                let run = job.run_in(alloc);
                return self.end_job(id, Outcome::Cancelled, run);
            }
            Ending::Withdrawn => {}
            Ending::Fault(_) if alloc.in_doubt => {}
            // The ending may be that of a later member.
            Ending::Exited(_) | Ending::Failed(_) | Ending::Fault(_) if may_be_outdated => {}
            Ending::Fault(reason)
                if may_rerun && job.faults.len() - job.requeues < max_requeues =>
            {
                job.faults.push(reason.clone());
            }
            _ => {
                let (outcome, run) = (ending.into(), job.run_in(alloc));
                return self.end_job(id, outcome, run);
            }
        }
        // The new number tells whatever is left of the old attempt from the new one.
        job.attempt += 1;
        job.state = JobState::Blocked(Box::new(Blockers {
            restored: alloc.in_doubt || may_be_outdated,
            ..Blockers::default()
        }));
        let array = job.array;
        self.arrays_to_review.extend(array);
        self.queue_if_free(id);
    }

    pub(crate) fn cancel(&mut self, id: JobId) {
        self.cancel_by(id, None);
    }

    pub(crate) fn cancel_by(&mut self, id: JobId, by: Option<&Name>) {
        self.abort(id, Outcome::Cancelled, by);
    }

    pub(crate) fn cancel_if_queued(&mut self, id: JobId, by: Option<&Name>) {
        let members = self.members_of(id);
        self.cancel_reruns(id, by);
        match self.arrays.get(&id).map(|array| &array.record) {
            Some(array) if array.made < array.count => self.stop_array(id, Outcome::Cancelled, by),
            None if self
                .job(id)
                .is_none_or(|job| !self.has_nodes(job) && !job.is_checkpointed()) =>
            {
                self.cancel_by(id, by)
            }
            _ => {}
        }
        members.into_iter().for_each(|member| self.cancel_if_queued(member, by));
    }

    /// Ends a job or an array early. Whatever has an allocation is cancelled, and ends with that.
    pub(crate) fn abort(&mut self, id: JobId, outcome: Outcome, by: Option<&Name>) {
        if self.arrays.contains_key(&id) {
            self.stop_array(id, outcome, by);
            self.cancel_reruns(id, by);
            return self.members_of(id).into_iter().for_each(|member| self.cancel_by(member, by));
        }
        self.note_canceller(id, by);
        match self.job(id).map(Job::allocation) {
            Some(Some(allocation)) => self.engine.handle(Event::Cancel(allocation)),
            Some(None) => {
                self.give_up_turn(id);
                self.end_job(id, outcome, Run::default());
            }
            None => self.cancel_unmade(id, by),
        }
    }

    /// Whoever cancels a job that is being cancelled already has no part in its end.
    fn note_canceller(&mut self, id: JobId, by: Option<&Name>) {
        let is_first = |job: &&Job| {
            let ending = self.allocation_of(job).and_then(Allocation::ending);
            job.cancelled_by.is_none() && ending != Some(&Ending::Cancelled)
        };
        let by = self.job(id).filter(is_first).and_then(|job| unless_owner(by, &job.demand));
        if let Some(by) = by
            && let Some(job) = self.job_mut(id)
        {
            job.cancelled_by = Some(by);
        }
    }

    pub(crate) fn end_job(&mut self, id: JobId, outcome: Outcome, run: Run) {
        let Some(job) = self.jobs.remove(&id) else { return };
        if job.array.is_none() {
            self.remove_owned(&job.demand.owner, &job.name, id);
        }
        self.record_end(job, outcome, run);
    }

    /// The job is not, or no longer, among the open ones.
    pub(crate) fn record_end(&mut self, mut job: Box<Job>, outcome: Outcome, mut run: Run) {
        run.marks.stopped.get_or_insert(self.now);
        let blockers = match &job.state {
            JobState::Blocked(blockers) if !blockers.is_empty() => Some(blockers.clone()),
            _ => None,
        };
        if job.demand.resumable.is_some() {
            self.drop_checkpoints(&mut job, &run);
        }
        let end = End { outcome, at: self.now, run, blockers };
        self.totals.counters.count(&job, &end);
        self.learn_from(&job, &end);
        self.note_warming(&job, &end);
        self.services.node_ended(job.id, &end.outcome);
        self.announce(job.id, Progress::ended_in(end.outcome.state()));
        if let Some(array) = job.array.and_then(|array| self.array_mut(array)) {
            array.member_ended(job.id, &end.outcome);
        }
        self.changed(RecordKey::Totals);
        self.changed(RecordKey::Job(job.id));
        job.state = JobState::Ended(Box::new(end));
        self.archive(Archive::EndedJob(job));
    }
}
