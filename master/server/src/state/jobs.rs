//! Jobs in the engine and in the store, found by id or by owner.

use std::borrow::Cow;

use topcluster_engine::{Demand, Job};
use topcluster_model::JobId;
use tracing::info;

use super::{State, now};
use crate::store::{StoreError, Table};
use crate::submission::{Submission, job_key};

fn owner_prefix(owner: &str) -> Vec<u8> {
    [owner.as_bytes(), b"\0"].concat()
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
        self.store.put(Table::Submissions, job_key(id), submission)?;
        // The empty owner's list is everybody's.
        for owner in [owner, ""] {
            let name = [owner_prefix(owner), job_key(id).into()].concat();
            self.store.put(Table::Owned, name, &id)?;
        }
        info!(job = %id, owner, "accepted");
        Ok(())
    }

    /// Whether it is running or has ended.
    pub(crate) fn job(&self, id: JobId) -> Result<Option<Cow<'_, Job>>, StoreError> {
        match self.engine.job(id) {
            Some(job) => Ok(Some(Cow::Borrowed(job))),
            None => Ok(self.store.get(Table::Ended, job_key(id))?.map(Cow::Owned)),
        }
    }

    pub(crate) fn submission(&self, id: JobId) -> Result<Submission, StoreError> {
        let missing = || StoreError::Missing(format!("the description of job {id}"));
        self.store.get(Table::Submissions, job_key(id))?.ok_or_else(missing)
    }

    /// One owner's or everybody's, oldest first.
    pub(crate) fn job_ids(
        &self,
        owner: Option<&str>,
        after: JobId,
    ) -> impl Iterator<Item = Result<JobId, StoreError>> + use<> {
        self.store.scan(Table::Owned, &owner_prefix(owner.unwrap_or("")), &job_key(after))
    }
}
