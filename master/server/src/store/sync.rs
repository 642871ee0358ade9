//! Making what sled has written survive a power cut.
//!
//! Its own flush is `sync_file_range`, which neither writes metadata nor empties a disk's cache.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub(super) struct Files {
    log: File,
    /// Large records lie here in files of their own, which are written once.
    blobs: PathBuf,
    synced_blobs: Mutex<HashSet<OsString>>,
}

impl Files {
    /// Also syncs what opening a store creates.
    pub(super) fn new(directory: &Path) -> io::Result<Self> {
        for entry in fs::read_dir(directory)? {
            sync(&entry?.path())?;
        }
        directory.ancestors().take(3).try_for_each(sync)?;
        let log = File::open(directory.join("db"))?;
        Ok(Self { log, blobs: directory.join("blobs"), synced_blobs: Mutex::default() })
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        let mut synced = self.synced_blobs.lock().unwrap_or_else(PoisonError::into_inner);
        let names = fs::read_dir(&self.blobs)?.map(|entry| Ok(entry?.file_name()));
        let names: HashSet<_> = names.collect::<io::Result<_>>()?;
        for new in names.difference(&synced) {
            sync(&self.blobs.join(new))?;
        }
        if names != *synced {
            sync(&self.blobs)?;
        }
        *synced = names;
        self.log.sync_data()
    }
}

/// sled deletes files in the background.
fn sync(path: &Path) -> io::Result<()> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        file => file?.sync_all(),
    }
}
