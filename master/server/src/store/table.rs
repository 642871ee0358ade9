//! What the store holds, and under which keys.

use sled::IVec;
use topcluster_engine::Time;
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
    /// The documents of the arrays that are open or can be rerun, by id.
    pub(crate) const SOURCES: Self = Self("source/");
    /// What open jobs' submissions leave out of their staging, sealed, by id.
    pub(crate) const PASSWORDS: Self = Self("passwords/");
    /// Whether passwords went with the end of a job or an array that did not complete, by id.
    pub(crate) const LOST_PASSWORDS: Self = Self("lost-passwords/");
    /// What each array that ended without completing was accepted with, by id.
    pub(crate) const TERMS: Self = Self("terms/");
    /// What has failed because a job that it depends on did, by that job's id and its own.
    pub(crate) const DEPENDENTS: Self = Self("dependent/");
    /// What jobs had used when they were rerun, by the time of that end.
    pub(crate) const EARLIER_RUNS: Self = Self("earlier-run/");
    /// Templates with all that they import, by hash.
    pub(crate) const BUNDLES: Self = Self("bundle/");
    /// Since when the core has had no use for a template, by its hash.
    pub(crate) const RETIRED_BUNDLES: Self = Self("retired-bundle/");
    /// By id.
    pub(crate) const ENDED_JOBS: Self = Self("ended-job/");
    /// By id.
    pub(crate) const ENDED_ARRAYS: Self = Self("ended-array/");
    /// What lists filter ended jobs by, for several jobs at once, by their arrival.
    pub(crate) const LISTING: Self = Self("listing/");
    /// By owner and idempotency key.
    pub(crate) const RECEIPTS: Self = Self("receipt/");
    /// Idempotency keys, by job id.
    pub(crate) const RECEIPT_KEYS: Self = Self("receipt-key/");
    /// The jobs and arrays that have ended, by the time of their end.
    pub(crate) const EXPIRY: Self = Self("expiry/");
    /// The last job of ours that ended with each id of the scheduler.
    pub(crate) const SCHEDULER_IDS: Self = Self("scheduler-id/");
    /// The adopted jobs that have ended, by the scheduler's id without its server, and by ours.
    pub(crate) const ADOPTED: Self = Self("adopted/");
    /// What the jobs of each owner take here, in bytes.
    pub(crate) const RECORD_BYTES: Self = Self("record-bytes/");
    /// How busy the site was, by the time.
    pub(crate) const SAMPLES: Self = Self("sample/");
    /// By id.
    pub(crate) const TOKENS: Self = Self("token/");
    /// What admins have done, by a number that counts up.
    pub(crate) const AUDIT: Self = Self("audit/");

    pub(super) fn key(self, name: &[u8]) -> IVec {
        [self.0.as_bytes(), name].concat().into()
    }

    /// The first key after all whose names begin with `prefix`.
    pub(super) fn end_of(self, prefix: &[u8]) -> IVec {
        let mut key = [self.0.as_bytes(), prefix].concat();
        while key.pop_if(|last| *last == u8::MAX).is_some() {}
        key.last_mut().into_iter().for_each(|last| *last += 1);
        key.into()
    }
}

/// Sorts as the ids do.
pub(crate) fn job_key(id: JobId) -> [u8; 8] {
    id.0.to_be_bytes()
}

/// Sorts adopted jobs among the others.
fn arrival_key(id: JobId) -> [u8; 8] {
    id.number().to_be_bytes()
}

/// Sorts by the second, and then by arrival.
pub(crate) fn time_key(time: Time, id: JobId) -> Vec<u8> {
    [time.since_epoch().as_secs().to_be_bytes(), arrival_key(id)].concat()
}

pub(crate) fn owner_key(owner: &str, rest: impl AsRef<[u8]>) -> Vec<u8> {
    [owner.as_bytes(), b"\0", rest.as_ref()].concat()
}
