//! What the store holds, and under which keys.

use topcluster_model::JobId;

/// The first part of every key.
#[derive(Clone, Copy)]
pub(crate) struct Table(pub(crate) &'static str);

impl Table {
    pub(crate) const META: Self = Self("meta/");
    /// The core's records, by their keys as JSON.
    pub(crate) const STATE: Self = Self("state/");
    /// What each job runs, by id.
    pub(crate) const SUBMISSIONS: Self = Self("submission/");
    /// The open arrays' documents, by id.
    pub(crate) const SOURCES: Self = Self("source/");
    /// What open jobs' submissions leave out of their staging, sealed, by id.
    pub(crate) const PASSWORDS: Self = Self("passwords/");
    /// Templates with all that they import, by hash.
    pub(crate) const BUNDLES: Self = Self("bundle/");
    /// By id.
    pub(crate) const ENDED_JOBS: Self = Self("ended-job/");
    /// By id.
    pub(crate) const ENDED_ARRAYS: Self = Self("ended-array/");
    /// The id of each job and array, by owner and id. The empty owner's list is everybody's.
    pub(crate) const OWNED: Self = Self("owned/");
    /// By owner and idempotency key.
    pub(crate) const RECEIPTS: Self = Self("receipt/");
    /// Idempotency keys, by job id.
    pub(crate) const RECEIPT_KEYS: Self = Self("receipt-key/");
    /// The jobs and arrays that have ended, by the time of their end.
    pub(crate) const EXPIRY: Self = Self("expiry/");
    /// The last job that ended with each id of the scheduler.
    pub(crate) const SCHEDULER_IDS: Self = Self("scheduler-id/");
    /// What the jobs of each owner take here, in bytes.
    pub(crate) const RECORD_BYTES: Self = Self("record-bytes/");
    /// How busy the site was, by the time.
    pub(crate) const SAMPLES: Self = Self("sample/");
    /// By id.
    pub(crate) const TOKENS: Self = Self("token/");

    pub(super) fn key(self, name: &[u8]) -> Vec<u8> {
        [self.0.as_bytes(), name].concat()
    }
}

/// Sorts as the ids do.
pub(crate) fn job_key(id: JobId) -> [u8; 8] {
    id.0.to_be_bytes()
}

pub(crate) fn owner_key(owner: &str, rest: impl AsRef<[u8]>) -> Vec<u8> {
    [owner.as_bytes(), b"\0", rest.as_ref()].concat()
}
