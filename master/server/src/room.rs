//! Quotas on the master's disk. Some space is reserved for the store, so that jobs can still end.
//! A user's files may take no more than the space that is still free.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const RESERVE_MIB: u64 = 64;
/// What a file or a directory counts besides its length. ext4 has one inode for this many bytes.
pub(crate) const ENTRY_BYTES: u64 = 16 << 10;

/// The bytes that the next take-over needs, besides that.
static FOR_COPY: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, thiserror::Error)]
#[error("the master's disk is full: it has less than {} MiB left", reserve() >> 20)]
pub(crate) struct DiskFull;

#[derive(Debug, thiserror::Error)]
#[error("your files take as much of the master's disk as is left for everyone else")]
pub(crate) struct OverShare;

/// Blocks.
pub(crate) fn reserve_for_copy(store: &Path) {
    FOR_COPY.store(weight(store), Relaxed);
}

fn reserve() -> u64 {
    (RESERVE_MIB << 20) + FOR_COPY.load(Relaxed)
}

/// Beyond the reserve.
pub(crate) fn free(directory: &Path) -> Option<u64> {
    match nix::sys::statvfs::statvfs(directory) {
        // Some file systems give no size.
        Ok(disk) if disk.blocks() > 0 => {
            (disk.blocks_available() * disk.fragment_size()).checked_sub(reserve())
        }
        _ => Some(u64::MAX),
    }
}

pub(crate) fn check(state_dir: &Path) -> Result<(), DiskFull> {
    free(state_dir).map(drop).ok_or(DiskFull)
}

pub(crate) fn check_share(directory: &Path, bytes: u64) -> Result<(), OverShare> {
    (bytes <= free(directory).unwrap_or(0)).then_some(()).ok_or(OverShare)
}

/// What a file counts, or a directory with all that is in it. Blocks.
pub(crate) fn weight(path: &Path) -> u64 {
    let Ok(found) = path.symlink_metadata() else { return 0 };
    let entries = || std::fs::read_dir(path).into_iter().flatten().flatten();
    ENTRY_BYTES
        + if found.is_dir() { entries().map(|it| weight(&it.path())).sum() } else { found.len() }
}

pub(crate) fn is_idle_for(path: &Path, span: Duration) -> bool {
    let used = path.metadata().and_then(|found| found.modified());
    used.is_ok_and(|used| used.elapsed().is_ok_and(|idle| idle > span))
}

/// What the logs and kept files of each user's jobs count.
#[derive(Clone, Default)]
pub(crate) struct Shares(Arc<Mutex<HashMap<String, u64>>>);

impl Shares {
    /// `directory` is one on the disk.
    pub(crate) fn claim(&self, owner: &str, directory: &Path, bytes: u64) -> Result<(), OverShare> {
        if bytes > 0 {
            self.check(owner, directory, bytes)?;
            self.add(owner, bytes);
        }
        Ok(())
    }

    pub(crate) fn check(&self, owner: &str, directory: &Path, more: u64) -> Result<(), OverShare> {
        let taken = self.lock().get(owner).copied().unwrap_or(0);
        check_share(directory, taken.saturating_add(more))
    }

    pub(crate) fn add(&self, owner: &str, bytes: u64) {
        *self.lock().entry(owner.into()).or_default() += bytes;
    }

    pub(crate) fn give_back(&self, owner: &str, bytes: u64) {
        let mut shares = self.lock();
        let left = shares.remove_entry(owner).filter(|(_, taken)| *taken > bytes);
        shares.extend(left.map(|(owner, taken)| (owner, taken - bytes)));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_who_has_more_than_is_free_gets_no_more_and_others_do() {
        let (shares, disk) = (Shares::default(), &std::env::temp_dir());
        shares.add("al", 1 << 60);
        assert!(shares.claim("al", disk, 1).is_err());
        assert!(shares.claim("bo", disk, 1).is_ok());
        shares.give_back("al", 1 << 60);
        assert!(shares.claim("al", disk, 1).is_ok());
    }
}
