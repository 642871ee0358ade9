//! Each term's own copy of the store, `store/term.N`. All of it blocks.
//!
//! A master that was frozen or cut off may write long after its term, and so may its kernel's
//! cache. Such writes land in files that nobody reads any more.

use std::ffi::OsStr;
use std::fs::{self, DirEntry, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::lease;

/// What sled and the journal keep, in the store of a master that is alone.
const NAMES: [&str; 5] = ["conf", "db", "blobs", "snap.", "journal."];
/// sled locks this file.
const LOCKED: &str = "db";
/// These are written once, so they can be shared between terms.
const BLOBS: &str = "blobs";

/// Gives the store a lease. Returns false if a master that goes by none is using it.
pub(super) fn share(store: &Path) -> io::Result<bool> {
    let lock = match File::options().write(true).open(store.join(LOCKED)) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        file => Some(file?),
    };
    match lock.as_ref().map(File::try_lock).transpose() {
        Err(TryLockError::WouldBlock) => Ok(false),
        locked => locked.map_err(io::Error::from).and_then(|_| lease::create(store)).and(Ok(true)),
    }
}

pub(super) fn of_term(store: &Path, term: u64) -> PathBuf {
    store.join(format!("term.{term}"))
}

/// The latest store may be older than the last term, whose master may have died while copying.
pub(super) fn copy_latest(store: &Path, term: u64) -> io::Result<()> {
    let terms = entries(store)?.into_iter().filter_map(|it| numbered(&it.file_name(), "term."));
    let source = terms.max().map_or(store.into(), |latest| of_term(store, latest));
    // Unfinished copies may be what fills the disk.
    remove(store, |name| numbered(name, "copy.").is_some_and(|number| number < term))?;
    let draft = store.join(format!("copy.{term}"));
    fs::create_dir(&draft)?;
    for entry in entries(&source)?.iter().filter(|entry| is_of_a_store(&entry.file_name())) {
        let copy = draft.join(entry.file_name());
        if entry.file_name() == BLOBS {
            fs::create_dir(&copy)?;
            for blob in entries(&entry.path())? {
                fs::hard_link(blob.path(), copy.join(blob.file_name()))?;
            }
        } else {
            fs::copy(entry.path(), &copy)?;
        }
        File::open(copy)?.sync_all()?;
    }
    File::open(&draft)?.sync_all()?;
    fs::rename(draft, of_term(store, term))?;
    File::open(store)?.sync_all()
}

/// Call it only if the lease was renewed after the copy, or the next master may be reading these.
pub(super) fn remove_earlier(store: &Path, term: u64) -> io::Result<()> {
    remove(store, |name| {
        numbered(name, "term.").is_some_and(|it| it < term) || is_of_a_store(name)
    })?;
    // A release that knows no lease must fail here, and not begin an empty store.
    fs::create_dir_all(store.join(LOCKED))
}

/// What NFS will not delete yet is left for the next term.
fn remove(store: &Path, is_unneeded: impl Fn(&OsStr) -> bool) -> io::Result<()> {
    for entry in entries(store)?.iter().filter(|entry| is_unneeded(&entry.file_name())) {
        let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
    }
    Ok(())
}

fn is_of_a_store(name: &OsStr) -> bool {
    NAMES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

fn numbered(name: &OsStr, prefix: &str) -> Option<u64> {
    name.to_str()?.strip_prefix(prefix)?.parse().ok()
}

fn entries(directory: &Path) -> io::Result<Vec<DirEntry>> {
    fs::read_dir(directory)?.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Store, Table};

    fn take_over(store: &Path, term: u64) -> Store {
        copy_latest(store, term).unwrap();
        remove_earlier(store, term).unwrap();
        Store::open(&of_term(store, term), true).unwrap()
    }

    fn put(store: &Store, name: &str, record: &str) {
        store.write(|changes| changes.put(Table::TOKENS, name, &record)).unwrap();
    }

    #[test]
    fn a_term_has_all_of_the_last_and_nothing_that_its_master_writes_later() {
        let directory = tempfile::tempdir().unwrap();
        let (path, large) = (directory.path(), "x".repeat(1 << 20));
        let alone = Store::open(path, true).unwrap();
        put(&alone, "a", &large);
        alone.settle().unwrap();
        put(&alone, "b", "in the journal");
        assert!(!share(path).unwrap() && !lease::is_shared(path));

        let first = take_over(path, 1);
        put(&first, "c", "first");
        // The master of term 2 dies while it copies.
        fs::create_dir(path.join("copy.2")).unwrap();
        copy_latest(path, 3).unwrap();
        put(&first, "c", "too late");
        let last = take_over(path, 4);
        let found =
            ["a", "b", "c"].map(|it| last.get::<String>(Table::TOKENS, it).unwrap().unwrap());
        assert!(found == [&*large, "in the journal", "first"]);

        let mut left = Vec::from_iter(entries(path).unwrap().iter().map(DirEntry::file_name));
        left.sort();
        assert_eq!(left, ["db", "term.4"]);
        assert!(Store::open(path, true).is_err());
    }
}
