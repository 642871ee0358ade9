//! Why jobs were left out, and how many.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    NeverStarted,
    NotEnded,
    NoRunTime,
    NoCores,
    NoSubmitTime,
    Duplicate,
    Unreadable,
    TooLarge,
    /// The engine refused it under this model.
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

/// Empty if nothing was skipped.
impl fmt::Display for Skipped {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().map(|(reason, count)| {
            let reason = match reason {
                Skip::NeverStarted => "never started",
                Skip::NotEnded => "had not ended",
                Skip::NoRunTime => "without a run time",
                Skip::NoCores => "without cores",
                Skip::NoSubmitTime => "without a submit time",
                Skip::Duplicate => "listed again",
                Skip::Unreadable => "unreadable",
                Skip::TooLarge => "larger than the site",
                Skip::NoSuitableHosts => "with too few suitable hosts",
            };
            format!("{count} {reason}")
        });
        out.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}
