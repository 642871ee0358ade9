//! Tells the host when a job has filled the guest's disk.

use std::time::Duration;

use nix::sys::statvfs::statvfs;
use tokio::time::Interval;

/// The check is frequent, since a job may delete its files as soon as a write fails.
const INTERVAL: Duration = Duration::from_millis(500);
/// A file system refuses writes a little before its last block.
const LAST_BYTES: u64 = 1 << 20;

pub(super) struct Disk {
    has_filled: bool,
    pub(super) checks: Interval,
}

impl Disk {
    pub(super) fn new() -> Self {
        Self { has_filled: false, checks: topcluster_protocol::ticks(INTERVAL) }
    }

    pub(super) fn has_just_filled(&mut self) -> bool {
        let is_full = |path| {
            statvfs(path).is_ok_and(|it| {
                it.blocks_available().saturating_mul(it.fragment_size()) < LAST_BYTES
                    || it.files() > 0 && it.files_available() == 0
            })
        };
        // In an imported image these may be separate file systems. Root cannot stat a shared one.
        ["/", "/tmp"].into_iter().any(is_full) && !std::mem::replace(&mut self.has_filled, true)
    }
}
