//! Tells the host when a job has filled the guest's disk.

use std::time::Duration;

use nix::sys::statvfs::statvfs;
use tokio::time::{Instant, sleep_until};

/// A job may delete its files as soon as a write fails.
const INTERVAL: Duration = Duration::from_millis(500);
/// A file system refuses writes a little before its last block.
const LAST_BYTES: u64 = 1 << 20;

pub(super) struct Disk {
    has_filled: bool,
    next_look: Instant,
}

impl Disk {
    pub(super) fn new() -> Self {
        Self { has_filled: false, next_look: Instant::now() + INTERVAL }
    }

    /// Safe to cancel.
    pub(super) async fn is_due(&self) {
        sleep_until(self.next_look).await;
    }

    /// True the first time that it is found full.
    pub(super) fn has_just_filled(&mut self) -> bool {
        self.next_look = Instant::now() + INTERVAL;
        let is_full = |path| {
            statvfs(path).is_ok_and(|it| {
                it.blocks_available().saturating_mul(it.fragment_size()) < LAST_BYTES
                    || it.files() > 0 && it.files_available() == 0
            })
        };
        // An imported image may have a file system for each. Root cannot look at one that is shared.
        ["/", "/tmp"].into_iter().any(is_full) && !std::mem::replace(&mut self.has_filled, true)
    }
}
