//! All records as lines of JSON, in a form that does not depend on sled.

use std::io::{BufRead, Write};
use std::sync::mpsc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Changes, Store, StoreError};

const RECORDS_PER_COMMIT: usize = 10_000;

/// A later line replaces an earlier one with its key.
#[derive(Serialize, Deserialize)]
struct Line<'a> {
    /// In hexadecimal.
    key: String,
    /// Null for a deletion.
    #[serde(borrow)]
    record: Option<&'a RawValue>,
}

/// sled has no snapshots. So a dump reads while commits go on, and then adds those commits.
pub(crate) struct Dump {
    db: sled::Db,
    commits: mpsc::Receiver<Changes>,
}

impl Store {
    pub(crate) fn begin_dump(&mut self) -> Dump {
        let (tap, commits) = mpsc::channel();
        self.taps.push(tap);
        Dump { db: self.db.clone(), commits }
    }

    pub(crate) fn load(&mut self, dump: impl BufRead) -> Result<(), StoreError> {
        for text in dump.lines() {
            let text = text?;
            let Line { key, record } = serde_json::from_str(&text)?;
            let key = hex::decode(key).map_err(|_| StoreError::Missing("a readable key".into()))?;
            self.uncommitted.insert(key, record.map(|record| record.get().into()));
            if self.uncommitted.len() >= RECORDS_PER_COMMIT {
                self.commit()?;
            }
        }
        self.commit()
    }
}

impl Dump {
    /// The store as it is when this returns. Blocks.
    pub(crate) fn write(self, mut out: impl Write) -> Result<(), StoreError> {
        let mut write = |key: &[u8], record: Option<&[u8]>| {
            let record = record.map(serde_json::from_slice).transpose()?;
            serde_json::to_writer(&mut out, &Line { key: hex::encode(key), record })?;
            Ok::<_, StoreError>(out.write_all(b"\n")?)
        };
        for entry in self.db.iter() {
            let (key, record) = entry?;
            write(&key, Some(&record))?;
        }
        let meanwhile: Changes = self.commits.try_iter().flatten().collect();
        meanwhile.iter().try_for_each(|(key, record)| write(key, record.as_deref()))?;
        Ok(out.flush()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Table;

    /// Commits a change after the first record has been read.
    struct Meddler<'a>(Option<&'a mut Store>, &'a mut Vec<u8>);

    impl Write for Meddler<'_> {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            if let Some(store) = self.0.take() {
                store.delete(Table::Catalog, "a");
                store.put(Table::Catalog, "b", &3).unwrap();
                store.commit().unwrap();
            }
            self.1.write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_commit_during_a_dump_is_in_it_whole() {
        let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [mut source, mut copy] =
            directories.each_ref().map(|it| Store::open(it.path(), false).unwrap());
        source.put(Table::Catalog, "a", &1).unwrap();
        source.put(Table::Catalog, "b", &2).unwrap();
        source.commit().unwrap();
        let (dump, mut lines) = (source.begin_dump(), Vec::new());
        dump.write(Meddler(Some(&mut source), &mut lines)).unwrap();
        copy.load(&lines[..]).unwrap();
        assert_eq!(copy.all::<u32>(Table::Catalog).unwrap(), [3]);
    }
}
