//! Keeping jobs and arrays out of the queue, and letting them in when nothing blocks them.

use std::collections::BTreeSet;

use topcluster_engine::{Ending, Event};
use topcluster_model::{Condition, Dependency, JobId, Name};

use super::Blockers;
use crate::{CommandError, Control, Effect, JobState, Outcome, Progress};

impl Control {
    pub(crate) fn set_held(&mut self, id: JobId, held: bool) -> Result<(), CommandError> {
        let is_array = self.arrays.contains_key(&id);
        if let Some(array) = self.array_with(id).filter(|_| !is_array) {
            return Err(CommandError::HeldAsWhole { member: id, array: array.record.id });
        }
        match self.job(id) {
            None if !is_array => return Err(CommandError::HasEnded(id)),
            Some(job) if self.has_nodes(job) => return Err(CommandError::HasStarted(id)),
            _ => {}
        }
        if held || self.blockers(id).is_some() {
            self.change_blockers(id, |blockers| (blockers.held, blockers.restored) = (held, false));
        }
        self.clear_restored(self.members_of(id));
        Ok(())
    }

    /// A job that its owner holds, or that waits for others, stays blocked.
    pub(crate) fn release_restored(&mut self) {
        self.clear_restored(BTreeSet::from_iter(
            self.jobs.keys().chain(self.arrays.keys()).copied(),
        ));
    }

    fn clear_restored(&mut self, ids: impl IntoIterator<Item = JobId>) {
        for id in ids {
            if self.blockers(id).is_some_and(|blockers| blockers.restored) {
                self.change_blockers(id, |blockers| blockers.restored = false);
            }
        }
    }

    fn blockers(&self, id: JobId) -> Option<&Blockers> {
        match self.job(id).map(|job| &job.state) {
            Some(JobState::Blocked(blockers)) => Some(blockers),
            _ => self.arrays.get(&id).map(|array| &array.record.blockers),
        }
    }

    /// Takes a job that has no nodes out of the queue, or such members of an array. Whatever is free
    /// of blockers after the change goes back in.
    pub(crate) fn change_blockers(&mut self, id: JobId, change: impl FnOnce(&mut Blockers)) {
        let earlier =
            self.blockers(id).filter(|it| it.singleton).and_then(|_| self.earlier_namesake(id));
        let Some(blockers) = self.block(id) else { return };
        change(blockers);
        let next = earlier.filter(|_| blockers.after.is_empty());
        blockers.after.extend(next.map(|job| Dependency { job, condition: Condition::Ended }));
        let is_free = blockers.is_empty();
        next.into_iter().for_each(|earlier| self.dependents.entry(earlier).or_default().push(id));
        for member in self.members_of(id) {
            match is_free {
                true => self.queue_if_free(member),
                false => drop(self.block(member)),
            }
        }
        self.queue_if_free(id);
    }

    fn block(&mut self, id: JobId) -> Option<&mut Blockers> {
        if self.arrays.contains_key(&id) {
            return self.array_mut(id).map(|array| &mut array.record.blockers);
        }
        let job = self.job(id).filter(|job| !self.has_nodes(job))?;
        if self.allocation_of(job).is_some_and(|it| it.ending() == Some(&Ending::Cancelled)) {
            return None;
        }
        self.give_up_turn(id);
        match &mut self.job_mut(id)?.state {
            JobState::Blocked(blockers) => Some(blockers),
            _ => None,
        }
    }

    /// Leaves a job that has no nodes `Blocked`. Its placeholder has run nothing and never will, so
    /// the job need not wait for the scheduler to cancel it.
    pub(crate) fn give_up_turn(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        match job.state {
            JobState::Queued => self.engine.withdraw(job.attempt()),
            JobState::Allocated(allocated) => {
                let alloc = self.engine.allocation(allocated.allocation);
                let had_hosts = alloc.is_some_and(|alloc| alloc.had_hosts());
                self.engine.handle(Event::Cancel(allocated.allocation));
                if let Some(job) = self.job_mut(id) {
                    job.was_started |= had_hosts;
                    job.attempt += 1;
                }
            }
            JobState::Blocked(_) | JobState::Ended(_) => return,
        }
        self.job_mut(id).into_iter().for_each(|job| job.state = JobState::Blocked(Box::default()));
    }

    pub(crate) fn queue_if_free(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        let of_array = job.array.and_then(|array| self.blockers(array));
        if matches!(&job.state, JobState::Blocked(own) if own.is_empty())
            && !job.is_checkpointed()
            && of_array.is_none_or(Blockers::is_empty)
        {
            self.request_allocation(id);
        }
    }

    /// The scheduler knows nothing of the jobs that wait in the master, so `singleton` is kept here too.
    fn earlier_namesake(&self, id: JobId) -> Option<JobId> {
        let of_job = self.job(id).map(|job| (&job.demand, &job.name));
        let (demand, name) =
            of_job.or(self.arrays.get(&id).map(|it| (&it.record.demand, &it.record.name)))?;
        let (earlier_name, earlier) =
            self.owned.get(&demand.owner)?.range(..(name.clone(), id)).next_back()?;
        (earlier_name == name).then_some(*earlier)
    }

    /// After a rerun, those that still wait in the master may have earlier namesakes again.
    pub(crate) fn review_singletons(&mut self, owner: &Name) {
        let owned = self.owned.get(owner).into_iter().flatten().map(|(_, id)| *id);
        let singletons = owned.filter(|id| self.blockers(*id).is_some_and(|it| it.singleton));
        Vec::from_iter(singletons).into_iter().for_each(|id| self.change_blockers(id, |_| {}));
    }

    /// Finds out how far the jobs are that a new or a restored job depends on.
    pub(crate) fn await_dependencies(&mut self, id: JobId) {
        let Some(blockers) = self.blockers(id) else { return };
        // Every dependent hears an announcement, so a needless one would cost quadratic time.
        let awaits_start = blockers.awaits_start();
        for other in BTreeSet::from_iter(blockers.awaited()) {
            self.dependents.entry(other).or_default().push(id);
            match (self.job(other), self.array_with(other)) {
                (Some(job), _)
                    if awaits_start && self.allocation_of(job).is_some_and(|it| it.launched) =>
                {
                    self.announce(other, Progress::Started);
                }
                (Some(_), _) => {}
                (_, Some(array)) if array.record.id == other => {
                    _ = self.arrays_to_review.insert(other)
                }
                (_, Some(array)) if array.will_make(other) => {}
                (_, Some(array)) if array.record.is_unmade(other) => {
                    self.announce(other, Progress::Failed)
                }
                _ => self.emit(Effect::Recall(other)),
            }
        }
        self.change_blockers(id, |_| {});
    }

    pub(crate) fn announce(&mut self, id: JobId, progress: Progress) {
        if self.dependents.contains_key(&id) {
            self.announcements.push_back((id, progress));
        }
    }

    /// The archive's answer is outdated if the job has been rerun since it was asked for.
    pub(crate) fn recalled(&mut self, id: JobId, progress: Progress) {
        if self.find(id).is_none_or(|entry| entry.outcome().is_some()) {
            self.announce(id, progress);
        }
    }

    pub(crate) fn tell_dependents(&mut self, other: JobId, progress: Progress) {
        for id in self.dependents.remove(&other).unwrap_or_default() {
            let Some(mut blockers) = self.blockers(id).cloned() else { continue };
            let before = blockers.awaited().count();
            if !blockers.hear(other, progress) {
                let how = if progress == Progress::Completed {
                    "did not fail"
                } else {
                    "did not complete"
                };
                if let Some(blockers) = self.block(id).filter(|_| progress == Progress::Failed) {
                    blockers.failed_by = Some(other);
                }
                let reason = format!("job {other}, which it depends on, {how}");
                self.abort(id, Outcome::Failed(reason), None);
                continue;
            }
            if blockers.awaited().any(|awaited| awaited == other) {
                self.dependents.entry(other).or_default().push(id);
            }
            if blockers.awaited().count() < before {
                self.change_blockers(id, |old| *old = blockers);
            }
        }
    }
}
