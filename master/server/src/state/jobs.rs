//! Jobs in the engine and in the store, from their acceptance to the record of their end.

use std::borrow::Cow;
use std::collections::HashMap;

use topcluster_engine::{Demand, Event, Job};
use topcluster_model::JobId;
use tracing::info;

use super::status::state;
use super::{State, now};
use crate::store::{StoreError, Table};
use crate::submission::{Submission, job_key};
use crate::views::JobState;

/// The empty owner's list is everybody's.
pub(super) fn owner_prefix(owner: &str) -> Vec<u8> {
    [owner.as_bytes(), b"\0"].concat()
}

pub(super) fn list_entries(owner: &str, id: JobId) -> [Vec<u8>; 2] {
    [owner, ""].map(|owner| [owner_prefix(owner), job_key(id).into()].concat())
}

pub(super) fn scheduler_ids(job: &Job) -> impl Iterator<Item = &str> {
    [&job.attempt.hold_id, &job.attempt.inner_id].into_iter().flatten().map(|id| &**id)
}

impl State {
    pub(crate) fn accept(
        &mut self,
        demand: Demand,
        submission: &Submission,
    ) -> Result<JobId, StoreError> {
        let id = self.engine.reserve_ids(1);
        self.file(id, &demand.owner, submission)?;
        self.engine.enqueue(now(), id, demand);
        Ok(id)
    }

    /// Stores a new job's description, and adds it to its owner's list.
    pub(super) fn file(
        &mut self,
        id: JobId,
        owner: &str,
        submission: &Submission,
    ) -> Result<(), StoreError> {
        self.put_submission(id, submission)?;
        self.charge(owner, Table::Submissions, id)?;
        self.note_name(owner, id, true)?;
        for name in list_entries(owner, id) {
            self.store.put(Table::Owned, name, &id)?;
        }
        *self.open_counts.entry(owner.into()).or_default() += 1;
        info!(job = %id, owner, "accepted");
        Ok(())
    }

    /// Those that have not ended, with a sweep as one and without its members.
    pub(crate) fn open_jobs(&self) -> impl Iterator<Item = Cow<'_, Job>> {
        let plain = self.engine.jobs().filter(|job| self.is_users_job(job.id));
        plain.map(Cow::Borrowed).chain(self.open_sweeps().map(Cow::Owned))
    }

    pub(crate) fn open_count(&self, owner: &str) -> usize {
        self.open_counts.get(owner).copied().unwrap_or(0)
    }

    /// As users know it, whether it waits, runs or has ended.
    pub(crate) fn job(&self, id: JobId) -> Result<Option<Cow<'_, Job>>, StoreError> {
        if let Some(job) = self.engine_job(id) {
            return Ok(Some(self.carried_by(job).map_or(Cow::Borrowed(job), Cow::Owned)));
        }
        match self.store.get(Table::Ended, job_key(id))? {
            Some(job) => Ok(Some(Cow::Owned(job))),
            None => Ok(self.job_from_sweep(id)?.map(Cow::Owned)),
        }
    }

    /// The engine's jobs by their ids in the scheduler, for any number of questions.
    pub(crate) fn open_scheduler_ids(&self) -> HashMap<&str, JobId> {
        self.engine.jobs().flat_map(|job| scheduler_ids(job).map(|id| (id, job.id))).collect()
    }

    pub(crate) fn job_with_scheduler_id(
        &self,
        open: &HashMap<&str, JobId>,
        wanted: &str,
    ) -> Result<Option<JobId>, StoreError> {
        match open.get(wanted) {
            Some(job) => Ok(Some(self.running_member(*job))),
            None => self.store.get(Table::SchedulerIds, wanted),
        }
    }

    /// What the engine's job of this id runs now.
    pub(crate) fn submission(&self, id: JobId) -> Result<Submission, StoreError> {
        let mut submission = self.description(self.running_member(id))?;
        if let Some(script) = &mut submission.payload.setup.script
            && let Some(sweep) = self.sweeps.carried_for(id)
            && let Some(shared) = self.description(sweep)?.payload.setup.script
        {
            (script.text, script.inherited) = (shared.text, shared.inherited);
        }
        Ok(submission)
    }

    /// Of the job that users know by this id. A member that was never made has its sweep's.
    pub(crate) fn description(&self, id: JobId) -> Result<Submission, StoreError> {
        let stored = |id| self.store.get(Table::Submissions, job_key(id));
        let found = match stored(id)? {
            None => self.sweep_of(id)?.map(stored).transpose()?.flatten(),
            found => found,
        };
        found.ok_or_else(|| StoreError::Missing(format!("the description of job {id}")))
    }

    /// For a job or a sweep, but not for a member.
    pub(super) fn tell_job(&mut self, id: JobId, event: Event) -> Result<(), StoreError> {
        if !self.tell_sweep(id, &event)? {
            self.handle(event);
        }
        Ok(())
    }

    pub(crate) fn cancel(&mut self, id: JobId) -> Result<(), StoreError> {
        if let Some(job) = self.engine_job(id) {
            self.handle(Event::Cancel(job.id));
        } else if !self.tell_sweep(id, &Event::Cancel(id))? {
            self.cancel_unmade_member(id)?;
        }
        Ok(())
    }

    pub(crate) fn cancel_if_queued(&mut self, id: JobId) -> Result<(), StoreError> {
        for id in self.give_up_unmade(id)?.unwrap_or(vec![id]) {
            if self.job(id)?.is_some_and(|job| state(&job) == JobState::Queued) {
                self.cancel(id)?;
            }
        }
        Ok(())
    }

    /// Records the end of what was filed.
    pub(super) fn close(&mut self, job: &Job) -> Result<(), StoreError> {
        if let Some(count) = self.open_counts.get_mut(&job.demand.owner) {
            *count = count.saturating_sub(1);
        }
        self.note_name(&job.demand.owner, job.id, false)?;
        self.learn_from(job)?;
        self.record_end(job)
    }

    pub(super) fn record_end(&mut self, job: &Job) -> Result<(), StoreError> {
        info!(job = %job.id, "ended: {}", self.detail(job));
        self.touched.push(job.id);
        self.remove_gate(job.id);
        self.gates.announce(job.id, state(job));
        self.schedule_expiry(job.id)?;
        self.store.delete(Table::Passwords, job_key(job.id));
        self.tally(job)?;
        for id in scheduler_ids(job) {
            self.store.put(Table::SchedulerIds, id, &job.id)?;
        }
        self.store.put(Table::Ended, job_key(job.id), job)
    }
}
