//! Small enums that mean the same in the engine, the drivers and the agents.

use serde::{Deserialize, Serialize};
use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// This many hosts, with the same number of cores on each.
    Nodes { nodes: u32, cores_each: u32 },
    /// This many cores, on whichever hosts have room.
    Cores(u32),
}

impl Shape {
    pub fn total_cores(self) -> u64 {
        match self {
            Self::Nodes { nodes, cores_each } => u64::from(nodes) * u64::from(cores_each),
            Self::Cores(cores) => cores.into(),
        }
    }

    /// What memory is counted by, unless a script says otherwise.
    pub fn memory_per(self) -> Per {
        match self {
            Self::Nodes { .. } => Per::Node,
            Self::Cores(_) => Per::Cores(1),
        }
    }

    /// The fewest cores that a host must give to take part.
    pub fn least_per_host(self) -> u32 {
        match self {
            Self::Nodes { cores_each, .. } => cores_each,
            Self::Cores(_) => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    Node,
    /// One core, or those of a PBS chunk.
    Cores(u32),
}

/// What is certain of a job that the scheduler lays out by its script's own options.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OpenShape {
    /// The fewest cores that a host must give to take part.
    pub least_per_host: u32,
    pub memory_per: Per,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NodeKind {
    Physical,
    Virtual,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunMode {
    /// The node agent starts the payload.
    Direct,
    /// The VMs join the site's scheduler, which starts the payload.
    Registered,
}

#[derive(
    Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Tier {
    Paused,
    Saved,
}

/// What a VM has taken of its host for one job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VmUsage {
    pub cpu_seconds: f64,
    pub peak_memory_mib: u64,
    /// How many processes the guest's own kernel killed for lack of memory.
    pub oom_kills: u64,
    /// Whether the guest's own disk became full.
    #[serde(default)]
    pub disk_filled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(u8),
    Signal(u8),
    /// Ended by the node agent at the job's wall time.
    TimedOut,
}

impl Exit {
    /// The status that a shell would report; 124 for a time-out, as `timeout` gives.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
            Self::TimedOut => 124,
        }
    }
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
    Deploy,
    /// The end of what guests printed on their consoles.
    Console,
}
