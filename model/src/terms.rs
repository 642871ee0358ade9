//! Small enums that mean the same in the engine, the drivers and the agents.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a job's cores may lie on hosts.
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

/// What an amount of memory is for.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    Physical,
    Virtual,
}

/// How a payload is started on an image's VMs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunMode {
    /// By the node agent.
    Direct,
    /// By the site's scheduler, which the VMs join for the job.
    Registered,
}

/// Where a pooled VM's memory is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    Paused,
    Saved,
}

/// What a VM has taken of its host for one job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VmUsage {
    pub cpu_seconds: f64,
    pub peak_memory_mib: u64,
    /// Of processes in the guest, by its own kernel's count.
    pub oom_kills: u64,
    /// The guest's own.
    #[serde(default)]
    pub disk_filled: bool,
}

/// How a payload ended.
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

/// How the scheduler says that one of our jobs ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldEnd {
    /// Its script ended by itself, with any status.
    Exited,
    Cancelled,
    TimedOut,
    OutOfMemory,
    /// It used more cores or CPU time than it had asked for.
    OverLimit,
    Preempted,
    NodeFailed,
    /// The scheduler no longer knows it.
    Vanished,
    /// Cancelled after it was given hosts, with no sign that its script ran.
    CancelledAtLaunch,
    /// Cancelled within a second of its start.
    CancelledAtOnce {
        /// Seconds since 1970, by the scheduler's clock.
        started: u64,
    },
    /// Its script was stopped, and it waits in the queue again under the same id.
    Requeued,
}

/// What keeps one of our jobs pending, as far as that bears on a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It is the next to start, once cores come free.
    Resources,
    /// Jobs of higher priority wait too.
    Priority,
    /// A limit on what one job may ask for, or on what its owner's running jobs leave to it.
    Limit {
        on_time: bool,
        on_memory: bool,
    },
    /// The scheduler could not start it on a host, and holds it until an admin steps in.
    LaunchFailed,
    Other,
}

/// One of a job's logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
    /// What ADDL steps printed.
    Deploy,
    /// The end of what guests printed on their consoles.
    Console,
}

/// Displays each variant as the word that it has in JSON.
macro_rules! display_as {
    ($($name:ident { $($variant:ident => $word:literal),+ })+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }
    )+};
}

display_as! {
    NodeKind { Physical => "physical", Virtual => "virtual" }
    RunMode { Direct => "direct", Registered => "registered" }
    Tier { Paused => "paused", Saved => "saved" }
    Stream { Stdout => "stdout", Stderr => "stderr", Deploy => "deploy", Console => "console" }
}
