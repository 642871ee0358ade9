//! The ended jobs that were shown lately, since a list that is kept open asks for them again and again.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use topcluster_control::Entry;
use topcluster_model::JobId;

use crate::store::StoreError;

/// Several of the longest pages.
const CAPACITY: usize = 4096;

#[derive(Default)]
pub(crate) struct Cache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_id: HashMap<JobId, Entry>,
    /// Tells a reader that what it has read may have left the archive meanwhile.
    times_outdated: u64,
}

impl Cache {
    /// Does not block.
    pub(crate) fn view<T>(&self, id: JobId, view: impl FnOnce(&Entry) -> T) -> Option<T> {
        self.lock().by_id.get(&id).map(view)
    }

    /// Keeps what `read` finds.
    pub(crate) fn fill(
        &self,
        id: JobId,
        read: impl FnOnce() -> Result<Option<Entry>, StoreError>,
    ) -> Result<Option<Entry>, StoreError> {
        let times_outdated = self.lock().times_outdated;
        let (found, mut entries) = (read()?, self.lock());
        if entries.by_id.len() == CAPACITY {
            entries.by_id.clear();
        }
        if entries.times_outdated == times_outdated {
            entries.by_id.extend(found.clone().map(|entry| (id, entry)));
        }
        Ok(found)
    }

    /// Follows each commit that takes anything out of the archive.
    pub(super) fn outdate(&self) {
        let mut entries = self.lock();
        entries.by_id.clear();
        entries.times_outdated += 1;
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
