//! Forgetting jobs, with their logs, some time after they have ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use topcluster_engine::{Job, Name, Time};
use topcluster_model::JobId;

use super::jobs::{list_entries, owner_prefix, scheduler_ids};
use super::{State, now};
use crate::master::Master;
use crate::store::{StoreError, Table};
use crate::submission::job_key;

const JOBS_PER_TURN: usize = 200;
const INTERVAL: Duration = Duration::from_secs(60);

/// What a repeated submission is told.
#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) job: JobId,
    /// Of the request, so that a key that is used again by mistake is noticed.
    pub(crate) digest: String,
}

fn expiry_key(ended: Time, id: JobId) -> Vec<u8> {
    [ended.since_epoch().as_secs().to_be_bytes(), job_key(id)].concat()
}

fn receipt_key(owner: &str, key: &str) -> Vec<u8> {
    [owner_prefix(owner), key.into()].concat()
}

impl State {
    pub(crate) fn receipt(&self, owner: &str, key: &str) -> Result<Option<Receipt>, StoreError> {
        self.store.get(Table::Receipts, receipt_key(owner, key))
    }

    /// It lasts as long as its job's record.
    pub(crate) fn keep_receipt(
        &mut self,
        owner: &str,
        key: &str,
        receipt: &Receipt,
    ) -> Result<(), StoreError> {
        self.store.put(Table::ReceiptKeys, job_key(receipt.job), &key)?;
        self.store.put(Table::Receipts, receipt_key(owner, key), receipt)
    }

    pub(super) fn schedule_expiry(&mut self, id: JobId) -> Result<(), StoreError> {
        let ended = now();
        self.store.put(Table::Expiry, expiry_key(ended, id), &(ended, id))
    }

    /// Returns the jobs that it has forgotten, with their owners.
    fn forget_some(&mut self) -> Result<Vec<(Name, JobId)>, StoreError> {
        let mut forgotten = Vec::new();
        for entry in self.store.scan(Table::Expiry, b"", b"").take(JOBS_PER_TURN) {
            let (ended, id): (Time, JobId) = entry?;
            if now() - ended < self.config.jobs.keep {
                break;
            }
            self.store.delete(Table::Expiry, expiry_key(ended, id));
            // An open sweep passes over a cancelled member by its record.
            if self.sweep_of(id)?.is_some_and(|sweep| self.open_sweeps().any(|it| it.id == sweep)) {
                self.schedule_expiry(id)?;
            } else if let Some(job) = self.store.get(Table::Ended, job_key(id))? {
                self.forget(&job)?;
                forgotten.push((job.demand.owner, id));
            }
        }
        Ok(forgotten)
    }

    fn forget(&mut self, job: &Job) -> Result<(), StoreError> {
        let (owner, key) = (&job.demand.owner, job_key(job.id));
        if let Some(receipt) = self.store.get::<String>(Table::ReceiptKeys, key)? {
            self.store.delete(Table::Receipts, receipt_key(owner, &receipt));
        }
        self.delete_charged(owner, Table::Submissions, job.id)?;
        for table in [Table::Ended, Table::Sweeps, Table::ReceiptKeys] {
            self.store.delete(table, key);
        }
        for id in scheduler_ids(job) {
            if self.store.get(Table::SchedulerIds, id)? == Some(job.id) {
                self.store.delete(Table::SchedulerIds, id);
            }
        }
        for name in list_entries(owner, job.id) {
            self.store.delete(Table::Owned, name);
        }
        Ok(())
    }
}

/// Tells each user's share of the disk what was there when the master started.
async fn count_logs(master: &Master) -> Result<(), StoreError> {
    let logs = master.logs.clone();
    for ids in spawn_blocking(move || logs.jobs()).await.unwrap_or_default().chunks(JOBS_PER_TURN) {
        let (ids, logs) = (ids.to_vec(), master.logs.clone());
        let owned = master.state.ask(move |state| {
            let owned = |id| Ok(state.job(id)?.map(|job| (job.demand.owner.clone(), id)));
            ids.into_iter().map(owned).collect::<Result<Vec<_>, StoreError>>()
        });
        let Ok(owned) = owned.await else { break };
        let owned = owned?.into_iter().flatten();
        let _ = spawn_blocking(move || owned.for_each(|(owner, id)| logs.count(&owner, id))).await;
    }
    Ok(())
}

pub(crate) async fn keep_forgetting(master: Master) -> Result<(), StoreError> {
    count_logs(&master).await?;
    while let Ok(forgotten) = master.state.ask(State::forget_some).await {
        let (forgotten, logs) = (forgotten?, master.logs.clone());
        let count = forgotten.len();
        let remove = move || forgotten.iter().for_each(|(owner, id)| logs.remove(owner, *id));
        let _ = spawn_blocking(remove).await;
        if count < JOBS_PER_TURN {
            tokio::time::sleep(INTERVAL.min(master.config.jobs.keep).max(Duration::from_secs(1)))
                .await;
        }
    }
    Ok(())
}
