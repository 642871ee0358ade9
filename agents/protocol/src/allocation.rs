//! What the scheduler gave a keeper. A script must see the same on a host and in a guest.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use topcluster_model::{SaveCause, SchedulerKind};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub rules: Rules,
    pub started: Option<SystemTime>,
    /// The keeper's environment, without its token.
    pub variables: Vec<(OsString, OsString)>,
    pub limits: Vec<Limit>,
    /// Absent if no scheduler has started the keeper, which then receives no commands.
    #[serde(default)]
    pub job: Option<KeptJob>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptJob {
    pub scheduler: SchedulerKind,
    /// As the job's variables have it.
    pub id: String,
}

/// The option with which a Slurm step of ours leaves the job's resources to the job's own.
/// From 23.11, a step without a number of tasks waits for hosts that have no ordinary step,
/// even one that overlaps.
pub fn apart_option(release: Option<u32>) -> &'static str {
    if release >= Some(2311) { "--external-launcher" } else { "--overlap" }
}

/// What the scheduler's release and configuration mean for a job's processes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    /// Such as 2411 for 24.11. Absent if the scheduler is not Slurm.
    pub slurm_release: Option<u32>,
    /// The time between SIGTERM and SIGKILL.
    pub kill_wait: Duration,
    /// Whether that SIGTERM goes to the script alone, and not to its children.
    pub spares_children: bool,
    /// The names of the submitter's limits that go with a job.
    pub propagated: Vec<String>,
    /// Whether output files are appended to unless the job says otherwise.
    pub appends: bool,
    pub task_prolog: Option<PathBuf>,
}

/// A resource limit, by its name in `slurm.conf`, such as `STACK`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub name: String,
    pub soft: u64,
    pub hard: u64,
}

/// A signal from the scheduler, on its way from a keeper to the job's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signalling {
    Script(u8),
    Group(u8),
    Steps(u8),
    /// The keeper got a SIGTERM, and the scheduler did not say whether the allocation is ending.
    #[serde(rename = "doubt")]
    MayEnd,
    /// A resumable job is about to lose its allocation. This goes no further than the host agent.
    Save(SaveCause),
    /// The allocation is being taken away: SIGTERM, and SIGKILL after the site's wait.
    End {
        spares_children: bool,
        cause: EndCause,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndCause {
    TimeLimit,
    Preemption,
    Requeue,
    /// This also stands for any cause that the scheduler does not name.
    Cancellation,
}

/// The signals that a placeholder's shell passes on. The others cannot be caught, or concern only
/// the process that gets them.
pub const RELAYED_SIGNALS: [u8; 15] = [1, 2, 3, 6, 10, 12, 14, 15, 16, 23, 24, 26, 27, 28, 30];

/// The real-time signal with which the shell tells its keeper of `signal`. The keeper gets `signal`
/// itself only if that was sent to their whole process group.
pub fn relay_of(signal: u8) -> u8 {
    signal + 33
}

/// With this a keeper tells the shell that its status of 128 + N stands for a death by signal N.
/// The shell answers with the same.
pub const DIED_OF_SIGNAL: u8 = 64;
