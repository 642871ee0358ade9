//! The kinds of cluster that are compared, and the order in which a scheduler starts jobs.

use std::str::FromStr;

use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};
use strum::Display;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Model {
    Ideal,
    Physical,
    Virtual,
    Hybrid,
    Paper,
    Resumable,
    /// What a real site did, as opposed to a simulation.
    #[serde(skip_deserializing)]
    Live,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Discipline {
    /// No job starts before an earlier one.
    #[default]
    #[strum(to_string = "strict FIFO")]
    Fifo,
    /// A job may start out of turn if, by the time limits, it does not delay the first in the queue.
    #[strum(to_string = "EASY backfilling")]
    Easy,
}

impl Model {
    pub(crate) const USUAL: [Self; 4] = [Self::Ideal, Self::Physical, Self::Virtual, Self::Hybrid];

    /// Whether the model has VMs and installs applications. If not, the site runs without
    /// TopCluster.
    pub(crate) fn deploys(self) -> bool {
        !matches!(self, Self::Ideal | Self::Physical)
    }

    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::Ideal => "Every host suits every job, and nothing has to be prepared.",
            Self::Physical => {
                "No VMs and no installing: a job waits for hosts that have its system and its \
                 application (PCluster)."
            }
            Self::Virtual => "Every job runs in VMs, which are pooled (VCluster).",
            Self::Hybrid => "TopCluster: bare metal where a host qualifies, and VMs elsewhere.",
            Self::Paper => {
                "TopCluster with its paper's policy: the value-based cache, and never waiting for \
                 a qualified host."
            }
            Self::Resumable => {
                "As hybrid, but long jobs are resumable: they borrow idle cores, and are saved when \
                 the first in the queue needs those."
            }
            Self::Live => "What the site did with the jobs.",
        }
    }
}

impl FromStr for Model {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::deserialize(StrDeserializer::new(name.trim()))
    }
}

impl FromStr for Discipline {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::deserialize(StrDeserializer::new(name))
    }
}
