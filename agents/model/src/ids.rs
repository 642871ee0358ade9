//! Names for jobs and their parts. None is ever used twice at one site.

use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

pub type Name = std::sync::Arc<str>;

#[derive(
    Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct JobId(pub u64);

/// One try at running a job, counted from 1. Written `12.1`.
#[derive(
    Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[display("{job}.{number}")]
pub struct AttemptId {
    pub job: JobId,
    pub number: u32,
}

/// One of an attempt's nodes, physical or virtual. Rank 0 runs the payload.
#[derive(
    Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[display("{attempt}/{rank}")]
pub struct NodeId {
    pub attempt: AttemptId,
    pub rank: u32,
}

#[derive(
    Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct VmId(pub u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not {expected}")]
pub struct BadId {
    text: String,
    expected: &'static str,
}

impl JobId {
    /// Users know an adopted job by the scheduler's id. Ours for it lies beyond any of those, so
    /// that a number never names two adopted jobs.
    const FIRST_ADOPTED: u64 = 1_000_000_000_000;

    /// The id of a scheduler's job that is adopted in the place of the job with this number.
    pub fn adopted(number: u64) -> Self {
        Self(Self::FIRST_ADOPTED + number)
    }

    pub fn is_adopted(self) -> bool {
        self.0 >= Self::FIRST_ADOPTED
    }

    /// Its place among all of the site's jobs, adopted or not, in the order of their arrival.
    pub fn number(self) -> u64 {
        self.0 % Self::FIRST_ADOPTED
    }
}

impl AttemptId {
    pub fn node(self, rank: u32) -> NodeId {
        NodeId { attempt: self, rank }
    }
}

impl VmId {
    /// The VM's name as a libvirt domain, as a network host and as a scheduler's node.
    pub fn name(self, site: &str) -> String {
        format!("{site}-vm{}", self.0)
    }

    pub fn from_name(name: &str, site: &str) -> Option<Self> {
        name.strip_prefix(site)?.strip_prefix("-vm")?.parse().ok().map(Self)
    }
}

impl FromStr for JobId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        text.parse().map(Self).map_err(|_| BadId { text: text.into(), expected: "a job number" })
    }
}

impl FromStr for AttemptId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        text.split_once('.')
            .and_then(|(job, number)| {
                Some(Self { job: job.parse().ok()?, number: number.parse().ok()? })
            })
            .ok_or_else(|| BadId { text: text.into(), expected: "an attempt such as 12.1" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attempt_is_read_as_it_is_written() {
        let attempt = AttemptId { job: JobId(12), number: 3 };
        assert_eq!(attempt.to_string().parse(), Ok(attempt));
        assert!("12".parse::<AttemptId>().is_err());
    }

    #[test]
    fn another_sites_vm_is_not_recognised() {
        assert_eq!(VmId::from_name(&VmId(7).name("north"), "north"), Some(VmId(7)));
        assert_eq!(VmId::from_name("north2-vm7", "north"), None);
    }
}
