//! Waiting ever longer between requests while nodes keep failing to start.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// The nodes that have failed to start since one last succeeded.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct StartFailures {
    count: u32,
    pub(super) retry_at: Duration,
    pub(super) last: Option<String>,
}

impl StartFailures {
    pub(super) fn add(&mut self, now: Duration, reason: String) {
        self.retry_at = now + (FIRST_PAUSE * (1 << self.count.min(16))).min(LONGEST_PAUSE);
        self.count = self.count.saturating_add(1);
        self.last = Some(reason);
    }
}
