//! Forgetting jobs some time after they have ended, and old samples.

use std::time::Duration;

use topcluster_control::{Entry, RecordKey};
use topcluster_engine::Time;
use topcluster_model::{JobId, Name};

use super::Archive;
use super::listing::listed;
use super::reruns::delete_end;
use super::scheduler_ids::forget_scheduler_ids;
use super::shares::delete_charged;
use crate::store::{StoreError, Table, Transaction, job_key, owner_key, time_key};

const SAMPLES_KEPT_FOR: Duration = Duration::from_secs(8 * 24 * 3600);
/// Far more than are taken between two sweeps.
const SAMPLES_PER_SWEEP: usize = 10_000;

pub(super) fn schedule_expiry(
    changes: &mut Transaction<'_>,
    id: JobId,
    ended: Time,
) -> Result<(), StoreError> {
    changes.put(Table::EXPIRY, time_key(ended, id), &(ended, id))
}

impl Archive {
    /// The last of the old ones stays, since it holds until the next.
    pub(crate) fn forget_samples(&self, now: Time) -> Result<(), StoreError> {
        let border = now.earlier_by(SAMPLES_KEPT_FOR).since_epoch().as_secs().to_be_bytes();
        let mut old = Vec::new();
        for sample in self.store.entries(Table::SAMPLES).take(SAMPLES_PER_SWEEP) {
            match sample? {
                (key, _) if *key < border[..] => old.push(key),
                _ => break,
            }
        }
        old.pop();
        self.store.write(|changes| {
            old.iter().for_each(|key| changes.delete(Table::SAMPLES, key));
            Ok(())
        })
    }

    /// Looks at up to `most` of the jobs that ended before `before`, and returns those that it has
    /// forgotten, with their owners. Returns no list once none is due.
    pub(crate) fn forget(
        &self,
        before: Time,
        now: Time,
        most: usize,
    ) -> Result<Option<Vec<(Name, JobId)>>, StoreError> {
        let oldest: Result<Vec<(Time, JobId)>, _> =
            self.store.scan(Table::EXPIRY, b"", b"").take(most).collect();
        let due = Vec::from_iter(oldest?.into_iter().take_while(|(ended, _)| *ended < before));
        let mut forgotten = Vec::new();
        self.store.write(|changes| {
            let border = time_key(before, JobId(0));
            for run in self.store.entries(Table::EARLIER_RUNS).take(most) {
                let (key, _) = run?;
                if *key < *border {
                    changes.delete(Table::EARLIER_RUNS, key);
                }
            }
            for &(ended, id) in &due {
                changes.delete(Table::EXPIRY, time_key(ended, id));
                let Ok(Some(entry)) = self.entry(id) else { continue };
                // It has been rerun since, and has a later turn here.
                if entry.ended_at().is_some_and(|at| at > ended) {
                    continue;
                }
                let array =
                    entry.member_of().map(|array| serde_json::to_vec(&RecordKey::Array(array)));
                // A member is kept for as long as its array is open.
                if array.transpose()?.map(|key| self.store.has(Table::STATE, key)).transpose()?
                    == Some(true)
                {
                    schedule_expiry(changes, id, now)?;
                } else {
                    delete(changes, &entry)?;
                    listed(&entry).inspect(|job| self.index.remove(job));
                    forgotten.push((entry.demand().owner.clone(), id));
                }
            }
            Ok(())
        })?;
        if !forgotten.is_empty() {
            self.cache.outdate();
        }
        Ok((!due.is_empty()).then_some(forgotten))
    }
}

fn delete(changes: &mut Transaction<'_>, entry: &Entry) -> Result<(), StoreError> {
    let (owner, id) = (&entry.demand().owner, entry.attempt().job);
    if let Some(key) = changes.get::<String>(Table::RECEIPT_KEYS, job_key(id))? {
        changes.delete(Table::RECEIPTS, owner_key(owner, key));
    }
    changes.delete(Table::RECEIPT_KEYS, job_key(id));
    delete_charged(changes, owner, Table::SUBMISSIONS, id)?;
    delete_charged(changes, owner, Table::SOURCES, id)?;
    delete_end(changes, entry)?;
    forget_scheduler_ids(changes, entry)
}
