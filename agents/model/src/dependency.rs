//! What one job waits for in another.

use serde::{Deserialize, Serialize};

use crate::ids::JobId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    pub job: JobId,
    pub condition: Condition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// The job has started, or has ended without starting.
    Started,
    Ended,
    Completed,
    /// The job has failed, or was cancelled.
    Failed,
    /// Each member of an array waits for the other array's member of the same index to complete.
    Corresponds,
}
