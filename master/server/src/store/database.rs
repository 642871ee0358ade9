//! Reading committed records from any thread, and writing groups of them one at a time. All of it blocks.

use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard};

use serde::Serialize;
use serde::de::DeserializeOwned;
use sled::IVec;
use tokio::sync::Notify;
use topcluster_model::JobId;

use super::changes::{Changes, Direction, Recent, lay_over};
use super::writer::Writer;
use super::{FORMAT, StoreError, Table};

/// sled takes several times this. The kernel caches its file besides.
const CACHE_BYTES: u64 = 8 << 20;
const DELETIONS_PER_COMMIT: usize = 10_000;

pub(crate) struct Store {
    db: sled::Db,
    recent: RwLock<Recent>,
    writer: Mutex<Writer>,
    failure: Notify,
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
        // The format is in sled itself, where every release looks before it changes anything.
        match db
            .get(Table::META.key(b"format"))?
            .map(|it| serde_json::from_slice(&it))
            .transpose()?
        {
            None => drop(db.insert(Table::META.key(b"format"), serde_json::to_vec(&FORMAT)?)?),
            Some(1..=FORMAT) => {}
            Some(other) => return Err(StoreError::Format(other)),
        }
        let writer = Mutex::new(Writer::open(db.clone(), path, durable)?);
        Ok(Self { db, recent: RwLock::default(), writer, failure: Notify::new() })
    }

    /// It is called after each commit's sync, and before anyone hears of that commit.
    pub(crate) fn confirm_commits_with(&self, confirm: impl Fn() + Send + 'static) {
        self.writer().confirm = Some(Box::new(confirm));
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
        self.record(&table.key(name.as_ref()))
    }

    fn record(&self, key: &[u8]) -> Result<Option<IVec>, StoreError> {
        let recent = self.recent().get(key);
        Ok(recent.map_or_else(|| self.db.get(key), Ok)?)
    }

    pub(crate) fn has(&self, table: Table, name: impl AsRef<[u8]>) -> Result<bool, StoreError> {
        Ok(self.json(table, name)?.is_some())
    }

    /// The keys and records from one key to before another, which must not sort before it.
    pub(super) fn between(
        &self,
        from: IVec,
        to: IVec,
        direction: Direction,
    ) -> impl Iterator<Item = Result<(IVec, IVec), StoreError>> + use<> {
        let changes = self.recent().between(&from, &to);
        lay_over(changes, self.db.range(from..to), direction).map(|entry| Ok(entry?))
    }

    /// Each record's name and JSON, in the order of the names.
    pub(crate) fn entries(
        &self,
        table: Table,
    ) -> impl Iterator<Item = Result<(IVec, IVec), StoreError>> + use<> {
        let name = move |key: IVec| key.subslice(table.0.len(), key.len() - table.0.len());
        let entries = self.between(table.key(b""), table.end_of(b""), Direction::Forward);
        entries.map(move |entry| entry.map(|(key, json)| (name(key), json)))
    }

    /// The records whose names begin with `prefix` and sort after `prefix + after`.
    pub(crate) fn scan<T: DeserializeOwned>(
        &self,
        table: Table,
        prefix: &[u8],
        after: &[u8],
    ) -> impl Iterator<Item = Result<T, StoreError>> + use<T> {
        let from = table.key(&[prefix, after, &[0]].concat());
        let entries = self.between(from, table.end_of(prefix), Direction::Forward);
        entries.map(|entry| Ok(serde_json::from_slice(&entry?.1)?))
    }

    /// The records that sort before `prefix + before`, the last first.
    pub(crate) fn scan_back<T: DeserializeOwned>(
        &self,
        table: Table,
        prefix: &[u8],
        before: &[u8],
    ) -> impl Iterator<Item = Result<T, StoreError>> + use<T> {
        let to = table.key(&[prefix, before].concat());
        let entries = self.between(table.key(prefix), to, Direction::Back);
        entries.map(|entry| Ok(serde_json::from_slice(&entry?.1)?))
    }

    /// The ids in this range that have a record, in a table that is by id.
    pub(crate) fn job_ids(
        &self,
        table: Table,
        ids: Range<u64>,
    ) -> impl Iterator<Item = Result<JobId, StoreError>> + use<> {
        let [from, to] = [ids.start, ids.end.max(ids.start)].map(|id| table.key(&id.to_be_bytes()));
        let id = |key: &[u8]| key.last_chunk().map_or(0, |id| u64::from_be_bytes(*id));
        self.between(from, to, Direction::Forward).map(move |entry| Ok(JobId(id(&entry?.0))))
    }

    /// Makes all of `work`'s changes durable, or none of them.
    pub(crate) fn write<T>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let (mut writer, mut transaction) =
            (self.writer(), Transaction { store: self, changes: Changes::new() });
        let result = work(&mut transaction)?;
        if !transaction.changes.is_empty() {
            writer
                .commit(transaction.changes, &self.recent)
                .inspect_err(|error| self.fail(error))?;
        }
        Ok(result)
    }

    fn fail(&self, cause: &StoreError) {
        tracing::error!("a commit has failed: {cause}");
        self.failure.notify_one();
    }

    /// Returns once a commit has failed, whichever task had made it. No later one would succeed.
    pub(crate) async fn failed(&self) -> StoreError {
        self.failure.notified().await;
        StoreError::FailedEarlier
    }

    /// Takes several commits for a large table.
    pub(crate) fn clear(&self, table: Table) -> Result<(), StoreError> {
        let mut entries = self.entries(table).peekable();
        while entries.peek().is_some() {
            self.write(|changes| {
                let mut some = entries.by_ref().take(DELETIONS_PER_COMMIT);
                some.try_for_each(|entry| entry.map(|(name, _)| changes.delete(table, name)))
            })?;
        }
        Ok(())
    }

    /// Returns once sled has all commits, as a release that knows no journal would need.
    pub(crate) fn settle(&self) -> Result<(), StoreError> {
        self.writer().settle(&self.recent)
    }

    pub(super) fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn recent(&self) -> RwLockReadGuard<'_, Recent> {
        self.recent.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Transaction<'_> {
    /// Sees the transaction's own changes.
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
        let key = table.key(name.as_ref());
        self.changes.get(&key).cloned().map_or_else(|| self.store.record(&key), Ok)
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
        self.changes.insert(table.key(name.as_ref()), json.map(Into::into));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use tempfile::TempDir;

    use super::*;
    use crate::store::journal::SEGMENT_BYTES;

    const FILES: [&str; 4] = ["conf", "db", "journal.0", "journal.1"];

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
            store.write(|changes| changes.put(Table::RECEIPTS, name, &value)).unwrap();
        }
        let found: Result<Vec<u32>, _> = store.scan(Table::RECEIPTS, b"al/", b"1").collect();
        assert_eq!(found.unwrap(), [2, 3]);
    }

    /// sled gives up its lock some time after it is dropped, so this opens a copy.
    fn after_a_crash(directory: &Path, files: &[&str]) -> (Result<Store, StoreError>, TempDir) {
        let copy = tempfile::tempdir().unwrap();
        for file in files {
            std::fs::copy(directory.join(file), copy.path().join(file)).unwrap();
        }
        (Store::open(copy.path(), true), copy)
    }

    #[test]
    fn reads_see_the_latest_commits_wherever_they_are_and_so_does_a_start_after_a_crash() {
        let directory = tempfile::tempdir().unwrap();
        let (store, mut expected) = (Store::open(directory.path(), true).unwrap(), BTreeMap::new());
        let check = |store: &Store, expected: &BTreeMap<u8, u32>| {
            let values = Vec::from_iter(expected.values().copied());
            let forward = store.scan::<u32>(Table::TOKENS, b"", b"").map(Result::unwrap);
            let back = store.scan_back::<u32>(Table::TOKENS, b"", &[99]).map(Result::unwrap);
            assert!(back.eq(values.iter().rev().copied()) && forward.eq(values));
            for name in 0..20 {
                assert_eq!(store.get(Table::TOKENS, [name]).unwrap(), expected.get(&name).copied());
            }
        };
        let mut random = fastrand::Rng::with_seed(1);
        for value in 0..100 {
            let name = random.u8(..20);
            let json = (random.u8(..3) > 0).then(|| value.to_string().into_bytes());
            match json {
                Some(_) => expected.insert(name, value),
                None => expected.remove(&name),
            };
            let written = store.write(|changes| {
                changes.set(Table::TOKENS, [name], json);
                Ok(())
            });
            written.unwrap();
            if value % 30 == 29 {
                store.settle().unwrap();
            }
            check(&store, &expected);
        }
        let (copy, _kept) = after_a_crash(directory.path(), &FILES);
        check(&copy.unwrap(), &expected);
        let (copy, _kept) = after_a_crash(directory.path(), &FILES[..2]);
        assert!(matches!(copy, Err(StoreError::Journal(_))));
    }

    #[test]
    fn commits_that_fill_the_journal_several_times_are_all_kept_and_leave_it_no_longer() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), true).unwrap();
        let record = vec![b'1'; SEGMENT_BYTES as usize / 3];
        for name in 0..9 {
            let written = store.write(|changes| {
                changes.set(Table::TOKENS, [name], Some(record.clone()));
                Ok(())
            });
            written.unwrap();
        }
        assert_eq!(
            store.entries(Table::TOKENS).filter(|it| it.as_ref().unwrap().1 == record).count(),
            9
        );
        for file in &FILES[2..] {
            assert_eq!(directory.path().join(file).metadata().unwrap().len(), SEGMENT_BYTES);
        }
    }

    #[test]
    fn a_store_from_a_later_release_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), true).unwrap();
        store.write(|changes| changes.put(Table::META, "format", &(FORMAT + 1))).unwrap();
        store.settle().unwrap();
        let (copy, _kept) = after_a_crash(directory.path(), &FILES);
        assert!(matches!(copy, Err(StoreError::Format(later)) if later > FORMAT));
    }
}
