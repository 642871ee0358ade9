//! What a user asks for when the size of a job is left to the predictor.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    #[default]
    Time,
    Efficiency,
    Cost,
}

impl Target {
    /// The target for a user who names none.
    pub fn usual(has_deadline: bool) -> Self {
        if has_deadline { Self::Cost } else { Self::Time }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub target: Target,
    /// The deadline in seconds. A configuration that meets it beats all that miss it.
    pub deadline: Option<f64>,
    pub nodes: Counts,
    pub processes: Counts,
    pub per_node: Counts,
    /// Every node gets the same number of processes, and a scheduler orders the nodes.
    pub uniform: bool,
    /// All CPUs of a node count as used.
    pub exclusive: bool,
}

/// The acceptable numbers of something; by default, any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts(pub Vec<RangeInclusive<u32>>);

#[derive(Debug, thiserror::Error)]
#[error("write counts from 1 as 8, 2-16, 4- or 2,4,8")]
pub struct BadCounts;

impl Default for Counts {
    fn default() -> Self {
        Self(vec![1..=u32::MAX])
    }
}

impl Counts {
    pub fn contains(&self, count: u32) -> bool {
        self.0.iter().any(|range| range.contains(&count))
    }

    pub fn least(&self) -> u32 {
        self.0.iter().map(|range| *range.start()).min().unwrap_or(u32::MAX).max(1)
    }

    pub fn most(&self) -> u32 {
        self.0.iter().map(|range| *range.end()).max().unwrap_or(0)
    }

    pub fn up_to(&self, most: u32) -> impl DoubleEndedIterator<Item = u32> {
        (self.least()..=most.min(self.most())).filter(|count| self.contains(*count))
    }
}

/// Reads counts such as `8`, `2-16`, `4-` or `2,4,8`.
impl FromStr for Counts {
    type Err = BadCounts;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bound = |text: &str, open| match text.trim() {
            "" => open,
            number => number.parse().ok().filter(|number| *number > 0),
        };
        let range = |part: &str| {
            let range = match part.split_once('-').or_else(|| part.split_once("..")) {
                Some((least, most)) => bound(least, Some(1))?..=bound(most, Some(u32::MAX))?,
                None => bound(part, None).map(|count| count..=count)?,
            };
            (!range.is_empty()).then_some(range)
        };
        let ranges = text.split(',').map(range).collect::<Option<_>>();
        ranges.map(Self).ok_or(BadCounts)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let words = self.0.iter().map(|range| match (*range.start(), *range.end()) {
            (least, u32::MAX) => format!("{least} or more"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        });
        formatter.write_str(&words.collect::<Vec<_>>().join(" or "))
    }
}
