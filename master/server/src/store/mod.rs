//! The master's durable state: JSON records in one sled tree, written in atomic groups.

mod dump;
mod sync;

use std::collections::BTreeMap;
use std::io;
use std::ops::{Bound, Range};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

pub(crate) use dump::Dump;
use serde::Serialize;
use serde::de::DeserializeOwned;
use topcluster_model::JobId;

pub(crate) const FORMAT: u32 = 1;
/// sled takes several times this. The kernel caches its file besides.
const CACHE_BYTES: u64 = 8 << 20;

/// The first part of every key.
#[derive(Clone, Copy)]
pub(crate) enum Table {
    Meta,
    /// The engine's records.
    Engine,
    /// What each job runs, by id.
    Submissions,
    /// The engine's last record of each job that has ended, by id.
    Ended,
    /// Each job's id, by owner and id.
    Owned,
    /// By id, also once they have ended.
    Sweeps,
    /// Open sweeps' documents, by id.
    Sources,
    /// What open jobs' descriptions leave out of their staging, sealed, by id.
    Passwords,
    /// What each carrier of a sweep's members carries, by its id.
    Seats,
    /// What each withheld job waits for, by id.
    Gates,
    /// By owner and idempotency key.
    Receipts,
    /// The latest finished jobs that were sized by prediction, by owner.
    SizedRuns,
    /// Idempotency keys, by job id.
    ReceiptKeys,
    /// The jobs that have ended, by the time of it.
    Expiry,
    /// The last job that ended with each id of the scheduler.
    SchedulerIds,
    /// How busy the site was, by the time.
    Samples,
    /// By owner and name.
    Services,
    /// Templates with all that they import, by hash.
    Bundles,
    /// The hash of each offered template, by label.
    Catalog,
    /// By id.
    Tokens,
    /// What each host has measured, by its id.
    Readings,
    /// What the jobs of each owner take here.
    RecordBytes,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store in {} cannot be opened (is another master using it?): {cause}", path.display())]
    Open { path: PathBuf, cause: sled::Error },
    #[error("the store has format {0}, and this release reads format {FORMAT}")]
    Format(u32),
    #[error("the store: {0}")]
    Sled(#[from] sled::Error),
    #[error("the store's files: {0}")]
    Io(#[from] io::Error),
    #[error("a stored record is damaged: {0}")]
    Record(#[from] serde_json::Error),
    #[error("the store lacks {0}")]
    Missing(String),
    #[error(transparent)]
    Seal(#[from] crate::seal::SealError),
}

pub(crate) struct Store {
    db: sled::Db,
    /// Absent if the state need not outlive the process.
    files: Option<sync::Files>,
    uncommitted: Changes,
    /// Of dumps in progress, which must hear of every commit.
    taps: Vec<mpsc::Sender<Changes>>,
}

/// By key; nothing stands for a deletion.
type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

impl Table {
    fn key(self, name: &[u8]) -> Vec<u8> {
        let prefix = match self {
            Self::Meta => "meta/",
            Self::Engine => "engine/",
            Self::Submissions => "submission/",
            Self::Ended => "ended/",
            Self::SizedRuns => "sized-runs/",
            Self::Owned => "owned/",
            Self::Sweeps => "sweep/",
            Self::Sources => "source/",
            Self::Passwords => "passwords/",
            Self::Seats => "seat/",
            Self::Gates => "gate/",
            Self::Receipts => "receipt/",
            Self::ReceiptKeys => "receipt-key/",
            Self::Expiry => "expiry/",
            Self::SchedulerIds => "scheduler-id/",
            Self::Samples => "sample/",
            Self::Services => "service/",
            Self::Bundles => "bundle/",
            Self::Catalog => "catalog/",
            Self::Tokens => "token/",
            Self::Readings => "readings/",
            Self::RecordBytes => "record-bytes/",
        };
        [prefix.as_bytes(), name].concat()
    }
}

impl Store {
    pub(crate) fn open(path: &Path, durable: bool) -> Result<Self, StoreError> {
        let config =
            sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let db = config.open().map_err(|cause| StoreError::Open { path: path.into(), cause })?;
        let files = durable.then(|| sync::Files::new(path)).transpose()?;
        let mut store = Self { db, files, uncommitted: Changes::new(), taps: Vec::new() };
        match store.get(Table::Meta, "format")? {
            None => store.put(Table::Meta, "format", &FORMAT)?,
            Some(FORMAT) => {}
            Some(other) => return Err(StoreError::Format(other)),
        }
        Ok(store)
    }

    /// Sees what is committed, for long reads away from the state task. It must not be written to.
    pub(crate) fn reader(&self) -> Self {
        Self { db: self.db.clone(), files: None, uncommitted: Changes::new(), taps: Vec::new() }
    }

    /// Sees uncommitted writes.
    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        table: Table,
        name: impl AsRef<[u8]>,
    ) -> Result<Option<T>, StoreError> {
        let key = table.key(name.as_ref());
        let record = match self.uncommitted.get(&key) {
            Some(value) => value.as_deref().map(serde_json::from_slice),
            None => self.db.get(key)?.map(|value| serde_json::from_slice(&value)),
        };
        Ok(record.transpose()?)
    }

    /// Of a record as it is stored. Sees uncommitted writes.
    pub(crate) fn length(
        &self,
        table: Table,
        name: impl AsRef<[u8]>,
    ) -> Result<Option<usize>, StoreError> {
        let key = table.key(name.as_ref());
        match self.uncommitted.get(&key) {
            Some(value) => Ok(value.as_ref().map(Vec::len)),
            None => Ok(self.db.get(key)?.map(|value| value.len())),
        }
    }

    /// The committed records whose names begin with `prefix` and sort after `prefix + after`.
    pub(crate) fn scan<T: DeserializeOwned>(
        &self,
        table: Table,
        prefix: &[u8],
        after: &[u8],
    ) -> impl Iterator<Item = Result<T, StoreError>> + use<T> {
        let prefix = table.key(prefix);
        let start = Bound::Excluded([&prefix, after].concat());
        let entries = self.db.range((start, Bound::Unbounded));
        entries
            .take_while(move |entry| !matches!(entry, Ok((key, _)) if !key.starts_with(&prefix)))
            .map(|entry| Ok(serde_json::from_slice(&entry?.1)?))
    }

    /// Those that sort before `prefix + before`, the last first.
    pub(crate) fn scan_back<T: DeserializeOwned>(
        &self,
        table: Table,
        prefix: &[u8],
        before: &[u8],
    ) -> impl Iterator<Item = Result<T, StoreError>> + use<T> {
        let prefix = table.key(prefix);
        let end = [&prefix, before].concat();
        self.db.range(prefix..end).rev().map(|entry| Ok(serde_json::from_slice(&entry?.1)?))
    }

    /// Those of the committed records of a table that is by id.
    pub(crate) fn job_ids(
        &self,
        table: Table,
        ids: Range<u64>,
    ) -> impl DoubleEndedIterator<Item = Result<JobId, StoreError>> + use<> {
        let key = |id: u64| table.key(&id.to_be_bytes());
        let id = |key: &[u8]| key.last_chunk().map_or(0, |id| u64::from_be_bytes(*id));
        self.db.range(key(ids.start)..key(ids.end)).keys().map(move |key| Ok(JobId(id(&key?))))
    }

    pub(crate) fn all<T: DeserializeOwned>(&self, table: Table) -> Result<Vec<T>, StoreError> {
        self.scan(table, b"", b"").collect()
    }

    pub(crate) fn put(
        &mut self,
        table: Table,
        name: impl AsRef<[u8]>,
        record: &impl Serialize,
    ) -> Result<(), StoreError> {
        self.uncommitted.insert(table.key(name.as_ref()), Some(serde_json::to_vec(record)?));
        Ok(())
    }

    pub(crate) fn delete(&mut self, table: Table, name: impl AsRef<[u8]>) {
        self.uncommitted.insert(table.key(name.as_ref()), None);
    }

    /// Makes all writes so far durable, or none of them. Blocks.
    pub(crate) fn commit(&mut self) -> Result<(), StoreError> {
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        self.taps.retain(|tap| tap.send(self.uncommitted.clone()).is_ok());
        let mut batch = sled::Batch::default();
        for (key, value) in std::mem::take(&mut self.uncommitted) {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        self.db.apply_batch(batch)?;
        if let Some(files) = &mut self.files {
            self.db.flush()?;
            files.sync()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_seen_at_once_and_scanned_only_when_committed() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = Store::open(directory.path(), true).unwrap();
        store.put(Table::Catalog, "a", &1).unwrap();
        assert_eq!(store.get(Table::Catalog, "a").unwrap(), Some(1));
        assert_eq!(store.all::<u32>(Table::Catalog).unwrap(), [0; 0]);
        store.commit().unwrap();
        assert_eq!(store.all::<u32>(Table::Catalog).unwrap(), [1]);
    }

    #[test]
    fn a_scan_stays_within_its_prefix_and_starts_after_the_cursor() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = Store::open(directory.path(), false).unwrap();
        for (name, value) in [("al/1", 1), ("al/2", 2), ("al/3", 3), ("bo/1", 4)] {
            store.put(Table::Owned, name, &value).unwrap();
        }
        store.commit().unwrap();
        let found: Result<Vec<u32>, _> = store.scan(Table::Owned, b"al/", b"1").collect();
        assert_eq!(found.unwrap(), [2, 3]);
    }

    #[test]
    fn a_store_from_a_later_release_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let copy = tempfile::tempdir().unwrap();
        let mut store = Store::open(directory.path(), true).unwrap();
        store.put(Table::Meta, "format", &2).unwrap();
        store.commit().unwrap();
        // sled gives up its lock some time after it is dropped, so open a copy.
        for file in ["conf", "db"] {
            std::fs::copy(directory.path().join(file), copy.path().join(file)).unwrap();
        }
        assert!(matches!(Store::open(copy.path(), true), Err(StoreError::Format(2))));
    }
}
