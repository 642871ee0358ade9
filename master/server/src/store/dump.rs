//! All records as lines of JSON, in a form that does not depend on sled.

use std::io::{BufRead, Write};
use std::sync::mpsc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::changes::{Changes, Direction};
use super::writer::MARK_KEY;
use super::{Store, StoreError};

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

impl Store {
    /// Writes the store as it is when this returns. sled has no snapshots, so this reads while
    /// commits go on, and then adds those commits.
    pub(crate) fn dump(&self, mut out: impl Write) -> Result<(), StoreError> {
        let (sender, commits) = mpsc::channel();
        self.writer().dumps.push(sender);
        let mut write = |key: &[u8], record: Option<&[u8]>| {
            let record = record.map(serde_json::from_slice).transpose()?;
            serde_json::to_writer(&mut out, &Line { key: hex::encode(key), record })?;
            Ok::<_, StoreError>(out.write_all(b"\n")?)
        };
        for entry in self.between(b"".into(), (&[u8::MAX]).into(), Direction::Forward) {
            let (key, record) = entry?;
            if key != MARK_KEY {
                write(&key, Some(&record))?;
            }
        }
        let meanwhile: Changes = commits.try_iter().flatten().collect();
        meanwhile.iter().try_for_each(|(key, record)| write(key, record.as_deref()))?;
        Ok(out.flush()?)
    }

    pub(crate) fn load(&self, dump: impl BufRead) -> Result<(), StoreError> {
        let mut lines = dump.lines().peekable();
        while lines.peek().is_some() {
            self.write(|transaction| {
                for text in lines.by_ref().take(RECORDS_PER_COMMIT) {
                    let text = text?;
                    let Line { key, record } = serde_json::from_str(&text)?;
                    let key = hex::decode(key)
                        .map_err(|_| StoreError::Missing("a readable key".into()))?;
                    transaction
                        .changes
                        .insert(key.into(), record.map(|record| record.get().into()));
                }
                Ok(())
            })?;
        }
        self.settle()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Table;

    /// Commits a change when the dump first writes.
    struct Interrupter<'a>(Option<&'a Store>, &'a mut Vec<u8>);

    impl Write for Interrupter<'_> {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            if let Some(store) = self.0.take() {
                let change = store.write(|changes| {
                    changes.delete(Table::BUNDLES, "a");
                    changes.put(Table::BUNDLES, "b", &3)
                });
                change.unwrap();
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
        let [source, copy] =
            directories.each_ref().map(|it| Store::open(it.path(), false).unwrap());
        source
            .write(|it| it.put(Table::BUNDLES, "a", &1).and(it.put(Table::BUNDLES, "b", &2)))
            .unwrap();
        let mut lines = Vec::new();
        source.dump(Interrupter(Some(&source), &mut lines)).unwrap();
        copy.load(&lines[..]).unwrap();
        assert_eq!(["a", "b"].map(|name| copy.get(Table::BUNDLES, name).unwrap()), [None, Some(3)]);
    }
}
