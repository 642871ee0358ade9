//! How much is in a directory, without reading it again for every file that is added.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Beyond this, all are forgotten, and those still in use are read once more.
const MAX_DIRECTORIES: usize = 10_000;

/// Of the files that are directly in a directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Total {
    pub(super) files: u64,
    pub(super) bytes: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Totals(Arc<Mutex<HashMap<PathBuf, Total>>>);

impl Totals {
    /// Blocks.
    pub(super) fn of(&self, directory: &Path) -> Total {
        if let Some(total) = self.lock().get(directory) {
            return *total;
        }
        let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
        let lengths = Vec::from_iter(entries.flat_map(|entry| entry.metadata()).map(|it| it.len()));
        let total = Total { files: lengths.len() as u64, bytes: lengths.iter().sum() };
        let mut totals = self.lock();
        if totals.len() >= MAX_DIRECTORIES {
            totals.clear();
        }
        *totals.entry(directory.into()).or_insert(total)
    }

    /// After the directory has changed by this much.
    pub(super) fn changed(&self, directory: &Path, files: i64, bytes: i64) {
        if let Some(total) = self.lock().get_mut(directory) {
            total.files = total.files.saturating_add_signed(files);
            total.bytes = total.bytes.saturating_add_signed(bytes);
        }
    }

    pub(crate) fn forget_all(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<PathBuf, Total>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_is_read_once() {
        let (directory, totals) = (tempfile::tempdir().unwrap(), Totals::default());
        std::fs::write(directory.path().join("first"), "abc").unwrap();
        assert_eq!(totals.of(directory.path()), Total { files: 1, bytes: 3 });
        std::fs::write(directory.path().join("unannounced"), "abc").unwrap();
        totals.changed(directory.path(), 1, 10);
        assert_eq!(totals.of(directory.path()), Total { files: 2, bytes: 13 });
    }
}
