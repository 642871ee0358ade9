//! What one job waits for in another.

use serde::{Deserialize, Serialize};

use crate::JobId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Dependency {
    pub job: JobId,
    pub condition: Condition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// Or it has ended without starting.
    Started,
    Ended,
    Completed,
    /// It has failed, or was cancelled.
    Failed,
    /// Each member of an array waits for the other array's member of the same index to complete.
    Corresponds,
}

/// The first format knew two conditions, and stored them as a flag.
#[derive(Deserialize)]
struct Stored {
    job: JobId,
    condition: Option<Condition>,
    #[serde(default)]
    needs_success: bool,
}

impl From<Stored> for Dependency {
    fn from(Stored { job, condition, needs_success }: Stored) -> Self {
        let flagged = if needs_success { Condition::Completed } else { Condition::Ended };
        Self { job, condition: condition.unwrap_or(flagged) }
    }
}
