//! Idempotency keys: a submission that is repeated gets the job of the first.

use serde::{Deserialize, Serialize};
use topcluster_control::Receipt;
use topcluster_model::JobId;

use super::Archive;
use crate::store::{StoreError, Table, Transaction, job_key, owner_key};

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredReceipt {
    pub(crate) job: JobId,
    pub(crate) digest: String,
}

impl Archive {
    pub(crate) fn receipt(
        &self,
        owner: &str,
        key: &str,
    ) -> Result<Option<StoredReceipt>, StoreError> {
        self.store.get(Table::RECEIPTS, owner_key(owner, key))
    }
}

/// A receipt lasts as long as its job's record.
pub(super) fn keep_receipt(
    changes: &mut Transaction<'_>,
    owner: &str,
    job: JobId,
    Receipt { key, digest }: Receipt,
) -> Result<(), StoreError> {
    changes.put(Table::RECEIPT_KEYS, job_key(job), &key)?;
    changes.put(Table::RECEIPTS, owner_key(owner, key), &StoredReceipt { job, digest })
}
