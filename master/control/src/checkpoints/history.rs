//! What a job has from its first checkpoint on.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_engine::Checkpoint;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) count: u32,
    /// The attempt in which the payload began, and under which its output goes on being kept.
    pub(crate) first_attempt: u32,
    /// In the allocations that have ended.
    pub(crate) used: Duration,
    /// Its keys are blanked when the job ends.
    pub(crate) latest: Checkpoint,
    /// Why the job waits for `resume`.
    pub(crate) held: Option<String>,
    /// How often resuming from the latest has failed by a fault of the site.
    pub(crate) setbacks: usize,
}
