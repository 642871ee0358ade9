//! The ended jobs that were shown lately, since a list that is kept open asks for them again and again.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use topcluster_control::Entry;
use topcluster_jsdl::Array;
use topcluster_model::JobId;

use crate::store::StoreError;

/// Several of the longest pages.
const CAPACITY: usize = 4096;

#[derive(Default)]
pub(crate) struct Cache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_id: HashMap<JobId, Entry>,
    /// Those of the arrays whose members were shown. They never change.
    indices: HashMap<JobId, Option<Array>>,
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

    /// Gives nothing unless it has those of all these arrays.
    pub(crate) fn indices(
        &self,
        arrays: &BTreeSet<JobId>,
    ) -> Option<HashMap<JobId, Option<Array>>> {
        let entries = self.lock();
        arrays.iter().map(|id| Some((*id, entries.indices.get(id)?.clone()))).collect()
    }

    /// It keeps only the last page's, since one array's may be long.
    pub(crate) fn keep_indices(&self, indices: HashMap<JobId, Option<Array>>) {
        self.lock().indices = indices;
    }

    /// Follows each commit that takes anything out of the archive.
    pub(super) fn outdate(&self) {
        let mut entries = self.lock();
        entries.by_id.clear();
        entries.indices.clear();
        entries.times_outdated += 1;
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
