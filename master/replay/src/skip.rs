//! Why jobs were left out, and how many.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use serde::Serialize;
use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    #[strum(to_string = "never started")]
    NeverStarted,
    #[strum(to_string = "had not ended")]
    NotEnded,
    #[strum(to_string = "without a run time")]
    NoRunTime,
    #[strum(to_string = "without cores")]
    NoCores,
    #[strum(to_string = "without a submit time")]
    NoSubmitTime,
    #[strum(to_string = "listed again")]
    Duplicate,
    #[strum(to_string = "unreadable")]
    Unreadable,
    #[strum(to_string = "larger than the site")]
    TooLarge,
    /// The engine refused the job under this model.
    #[strum(to_string = "with too few suitable hosts")]
    NoSuitableHosts,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Skipped(BTreeMap<Skip, u64>);

impl Skipped {
    pub(crate) fn add(&mut self, reason: Skip, count: u64) {
        if count > 0 {
            *self.0.entry(reason).or_default() += count;
        }
    }

    pub fn count(&self, reason: Skip) -> u64 {
        self.0.get(&reason).copied().unwrap_or(0)
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }
}

/// Writes nothing if no job was skipped.
impl fmt::Display for Skipped {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = self.0.iter().map(|(reason, count)| format!("{count} {reason}"));
        out.write_str(&parts.join(", "))
    }
}
