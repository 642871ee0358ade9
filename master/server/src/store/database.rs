//! Reading committed records from any thread, and writing groups of them one at a time. All of it blocks.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};

use serde::Serialize;
use serde::de::DeserializeOwned;
use sled::IVec;
use topcluster_model::JobId;

use super::{FORMAT, StoreError, Table, sync};

/// sled takes several times this. The kernel caches its file besides.
const CACHE_BYTES: u64 = 8 << 20;

/// By key. A key without a record is deleted.
pub(super) type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub(crate) struct Store {
    pub(super) db: sled::Db,
    writer: Mutex<Writer>,
}

pub(super) struct Writer {
    /// Absent if the state need not outlive the process.
    files: Option<sync::Files>,
    /// The dumps in progress, which must hear of every commit.
    pub(super) dumps: Vec<mpsc::Sender<Changes>>,
}

pub(crate) struct Transaction<'a> {
    store: &'a Store,
    pub(super) changes: Changes,
}

impl Store {
    pub(crate) fn open(path: &Path, durable: bool) -> Result<Self, StoreError> {
        let config =
            sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let db = config.open().map_err(|cause| StoreError::Open { path: path.into(), cause })?;
        let files = durable.then(|| sync::Files::new(path)).transpose()?;
        let store = Self { db, writer: Mutex::new(Writer { files, dumps: Vec::new() }) };
        match store.get(Table::META, "format")? {
            None => store.write(|changes| changes.put(Table::META, "format", &FORMAT))?,
            Some(1..=FORMAT) => {}
            Some(other) => return Err(StoreError::Format(other)),
        }
        Ok(store)
    }

    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        table: Table,
        name: impl AsRef<[u8]>,
    ) -> Result<Option<T>, StoreError> {
        Ok(self.json(table, name)?.map(|it| serde_json::from_slice(&it)).transpose()?)
    }

    pub(crate) fn json(
        &self,
        table: Table,
        name: impl AsRef<[u8]>,
    ) -> Result<Option<IVec>, StoreError> {
        Ok(self.db.get(table.key(name.as_ref()))?)
    }

    pub(crate) fn has(&self, table: Table, name: impl AsRef<[u8]>) -> Result<bool, StoreError> {
        Ok(self.db.contains_key(table.key(name.as_ref()))?)
    }

    /// Each record's name and JSON, in the order of the names.
    pub(crate) fn entries(
        &self,
        table: Table,
    ) -> impl Iterator<Item = Result<(IVec, IVec), StoreError>> + use<> {
        let name = move |key: IVec| key.subslice(table.0.len(), key.len() - table.0.len());
        self.db
            .scan_prefix(table.0)
            .map(move |entry| Ok(entry.map(|(key, json)| (name(key), json))?))
    }

    /// The records whose names begin with `prefix` and sort after `prefix + after`.
    pub(crate) fn scan<T: DeserializeOwned>(
        &self,
        table: Table,
        prefix: &[u8],
        after: &[u8],
    ) -> impl Iterator<Item = Result<T, StoreError>> + use<T> {
        let prefix = table.key(prefix);
        let entries = self.db.range((Bound::Excluded([&prefix, after].concat()), Bound::Unbounded));
        entries
            .take_while(move |entry| !matches!(entry, Ok((key, _)) if !key.starts_with(&prefix)))
            .map(|entry| Ok(serde_json::from_slice(&entry?.1)?))
    }

    /// The records that sort before `prefix + before`, the last first.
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

    /// The ids in this range that have a record, in a table that is by id.
    pub(crate) fn job_ids(
        &self,
        table: Table,
        ids: Range<u64>,
    ) -> impl DoubleEndedIterator<Item = Result<JobId, StoreError>> + use<> {
        let key = |id: u64| table.key(&id.to_be_bytes());
        let id = |key: &[u8]| key.last_chunk().map_or(0, |id| u64::from_be_bytes(*id));
        self.db.range(key(ids.start)..key(ids.end)).keys().map(move |key| Ok(JobId(id(&key?))))
    }

    /// Makes all of `work`'s changes durable, or none of them.
    pub(crate) fn write<T>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let (mut writer, mut transaction) =
            (self.writer(), Transaction { store: self, changes: Changes::new() });
        let result = work(&mut transaction)?;
        if transaction.changes.is_empty() {
            return Ok(result);
        }
        writer.dumps.retain(|dump| dump.send(transaction.changes.clone()).is_ok());
        let mut batch = sled::Batch::default();
        for (key, record) in transaction.changes {
            match record {
                Some(record) => batch.insert(key, record),
                None => batch.remove(key),
            }
        }
        self.db.apply_batch(batch)?;
        if let Some(files) = &mut writer.files {
            self.db.flush()?;
            files.sync()?;
        }
        Ok(result)
    }

    pub(super) fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Transaction<'_> {
    /// Sees the transaction's own changes.
    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        table: Table,
        name: impl AsRef<[u8]>,
    ) -> Result<Option<T>, StoreError> {
        match self.changes.get(&table.key(name.as_ref())) {
            Some(record) => Ok(record.as_deref().map(serde_json::from_slice).transpose()?),
            None => self.store.get(table, name),
        }
    }

    /// The length of a record's JSON.
    pub(crate) fn length(
        &self,
        table: Table,
        name: impl AsRef<[u8]>,
    ) -> Result<Option<usize>, StoreError> {
        let key = table.key(name.as_ref());
        match self.changes.get(&key) {
            Some(record) => Ok(record.as_ref().map(Vec::len)),
            None => Ok(self.store.db.get(key)?.map(|record| record.len())),
        }
    }

    pub(crate) fn put(
        &mut self,
        table: Table,
        name: impl AsRef<[u8]>,
        record: &impl Serialize,
    ) -> Result<(), StoreError> {
        self.set(table, name, Some(serde_json::to_vec(record)?));
        Ok(())
    }

    pub(crate) fn delete(&mut self, table: Table, name: impl AsRef<[u8]>) {
        self.set(table, name, None);
    }

    pub(crate) fn set(&mut self, table: Table, name: impl AsRef<[u8]>, json: Option<Vec<u8>>) {
        self.changes.insert(table.key(name.as_ref()), json);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_seen_at_once_by_its_transaction_and_by_others_only_if_that_succeeds() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), true).unwrap();
        let failed = store.write(|changes| {
            changes.put(Table::TOKENS, "a", &1)?;
            assert_eq!(changes.get(Table::TOKENS, "a")?, Some(1));
            Err::<(), _>(StoreError::Format(0))
        });
        assert!(failed.is_err() && !store.has(Table::TOKENS, "a").unwrap());
    }

    #[test]
    fn a_scan_stays_within_its_prefix_and_starts_after_the_cursor() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), false).unwrap();
        for (name, value) in [("al/1", 1), ("al/2", 2), ("al/3", 3), ("bo/1", 4)] {
            store.write(|changes| changes.put(Table::OWNED, name, &value)).unwrap();
        }
        let found: Result<Vec<u32>, _> = store.scan(Table::OWNED, b"al/", b"1").collect();
        assert_eq!(found.unwrap(), [2, 3]);
    }

    #[test]
    fn a_store_from_a_later_release_is_refused() {
        let [directory, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let store = Store::open(directory.path(), true).unwrap();
        store.write(|changes| changes.put(Table::META, "format", &(FORMAT + 1))).unwrap();
        // sled gives up its lock some time after it is dropped, so open a copy.
        for file in ["conf", "db"] {
            std::fs::copy(directory.path().join(file), copy.path().join(file)).unwrap();
        }
        assert!(
            matches!(Store::open(copy.path(), true), Err(StoreError::Format(later)) if later > FORMAT)
        );
    }
}
