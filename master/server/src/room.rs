//! Keeping the last of the master's disk for the store, so that jobs can still end when it fills.

use std::path::Path;

const RESERVE_MIB: u64 = 64;

#[derive(Debug, thiserror::Error)]
#[error("the master's disk is full: it has less than {RESERVE_MIB} MiB left")]
pub(crate) struct DiskFull;

pub(crate) fn check(state_dir: &Path) -> Result<(), DiskFull> {
    match nix::sys::statvfs::statvfs(state_dir) {
        // Some file systems give no size.
        Ok(disk)
            if disk.blocks() > 0
                && disk.blocks_available() * disk.fragment_size() < RESERVE_MIB << 20 =>
        {
            Err(DiskFull)
        }
        _ => Ok(()),
    }
}
