//! Forgetting jobs some time after they have ended.

use topcluster_control::{Entry, RecordKey};
use topcluster_engine::Time;
use topcluster_model::{JobId, Name};

use super::Archive;
use super::shares::delete_charged;
use crate::clock::now;
use crate::store::{StoreError, Table, Transaction, job_key, owner_key};

fn expiry_key(id: JobId, ended: Time) -> Vec<u8> {
    [ended.since_epoch().as_secs().to_be_bytes(), job_key(id)].concat()
}

pub(super) fn schedule_expiry(
    changes: &mut Transaction<'_>,
    id: JobId,
    ended: Time,
) -> Result<(), StoreError> {
    changes.put(Table::EXPIRY, expiry_key(id, ended), &(ended, id))
}

impl Archive {
    /// Looks at up to `most` of the jobs that ended before this time, and returns those that it has
    /// forgotten, with their owners. Returns no list once none is due.
    pub(crate) fn forget(
        &self,
        before: Time,
        most: usize,
    ) -> Result<Option<Vec<(Name, JobId)>>, StoreError> {
        let oldest: Result<Vec<(Time, JobId)>, _> =
            self.store.scan(Table::EXPIRY, b"", b"").take(most).collect();
        let due = Vec::from_iter(oldest?.into_iter().take_while(|(ended, _)| *ended < before));
        let mut forgotten = Vec::new();
        self.store.write(|changes| {
            for &(ended, id) in &due {
                changes.delete(Table::EXPIRY, expiry_key(id, ended));
                let Ok(Some(entry)) = self.entry(id) else { continue };
                let array =
                    entry.member_of().map(|array| serde_json::to_vec(&RecordKey::Array(array)));
                // A member is kept for as long as its array is open.
                if array.transpose()?.map(|key| self.store.has(Table::STATE, key)).transpose()?
                    == Some(true)
                {
                    schedule_expiry(changes, id, now())?;
                } else {
                    delete(changes, &entry)?;
                    forgotten.push((entry.demand().owner.clone(), id));
                }
            }
            Ok(())
        })?;
        Ok((!due.is_empty()).then_some(forgotten))
    }
}

fn delete(changes: &mut Transaction<'_>, entry: &Entry) -> Result<(), StoreError> {
    let (owner, id) = (&entry.demand().owner, entry.attempt().job);
    if let Some(key) = changes.get::<String>(Table::RECEIPT_KEYS, job_key(id))? {
        changes.delete(Table::RECEIPTS, owner_key(owner, key));
    }
    delete_charged(changes, owner, Table::SUBMISSIONS, id)?;
    for table in [Table::ENDED_JOBS, Table::ENDED_ARRAYS, Table::RECEIPT_KEYS] {
        changes.delete(table, job_key(id));
    }
    let scheduler_ids: Vec<_> = match entry {
        Entry::Job(job) => job.end().into_iter().flat_map(|end| end.run.scheduler_ids()).collect(),
        Entry::Array(array) => array.scheduler_id.iter().collect(),
    };
    for name in scheduler_ids {
        if changes.get(Table::SCHEDULER_IDS, &**name)? == Some(id) {
            changes.delete(Table::SCHEDULER_IDS, &**name);
        }
    }
    for list in [owner, ""] {
        changes.delete(Table::OWNED, owner_key(list, job_key(id)));
    }
    Ok(())
}
