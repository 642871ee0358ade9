//! Finding the jobs that have ended by their ids in the scheduler.

use topcluster_api::without_server;
use topcluster_control::{Entry, Job};
use topcluster_model::{JobId, Name};

use super::Archive;
use crate::store::{StoreError, Table, Transaction, job_key, owner_key};

/// Of the starts of one job, and of the jobs that had its id before the scheduler's ids wrapped.
const MAX_ADOPTED_LOOKED_AT: usize = 1000;

fn adopted_key(scheduler_id: &str, rest: impl AsRef<[u8]>) -> Vec<u8> {
    owner_key(without_server(scheduler_id), rest)
}

pub(super) fn list_scheduler_ids(
    changes: &mut Transaction<'_>,
    job: &Job,
) -> Result<(), StoreError> {
    for name in job.end().into_iter().flat_map(|end| end.run.scheduler_ids()) {
        match job.id.is_adopted() {
            true => {
                let listed = (job.id, name, &job.demand.owner);
                changes.put(Table::ADOPTED, adopted_key(name, job_key(job.id)), &listed)?;
            }
            false => changes.put(Table::SCHEDULER_IDS, &**name, &job.id)?,
        }
    }
    Ok(())
}

pub(super) fn forget_scheduler_ids(
    changes: &mut Transaction<'_>,
    entry: &Entry,
) -> Result<(), StoreError> {
    let id = entry.attempt().job;
    let names: Vec<_> = match entry {
        Entry::Job(job) => job.end().into_iter().flat_map(|end| end.run.scheduler_ids()).collect(),
        Entry::Array(array) => array.scheduler_id.iter().collect(),
    };
    for name in names {
        if id.is_adopted() {
            changes.delete(Table::ADOPTED, adopted_key(name, job_key(id)));
        } else if changes.get(Table::SCHEDULER_IDS, &**name)? == Some(id) {
            changes.delete(Table::SCHEDULER_IDS, &**name);
        }
    }
    Ok(())
}

impl Archive {
    /// The latest with this id, which may leave out PBS's server, whose owner is one that is wanted.
    pub(crate) fn adopted_job(
        &self,
        wanted: &str,
        is_wanted_owner: impl Fn(&str) -> bool,
    ) -> Result<Option<JobId>, StoreError> {
        let listed = self.store.scan_back(Table::ADOPTED, &adopted_key(wanted, ""), &[u8::MAX]);
        for listed in listed.take(MAX_ADOPTED_LOOKED_AT) {
            let (id, name, owner): (JobId, Name, Name) = listed?;
            if (*name == *wanted || without_server(&name) == wanted) && is_wanted_owner(&owner) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }
}
