//! What a batch scheduler reports, in the terms of both its driver and the master.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::AttemptId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchedulerKind {
    #[default]
    Slurm,
    Pbs,
}

impl SchedulerKind {
    pub fn id_variable(self) -> &'static str {
        match self {
            Self::Slurm => "SLURM_JOB_ID",
            Self::Pbs => "PBS_JOBID",
        }
    }
}

/// The scheduler's own id for a job. It may be recycled, so jobs are recognised by our mark.
pub type SchedulerJobId = String;

#[derive(Clone, Debug, thiserror::Error)]
pub enum SchedulerError {
    /// The same request would be refused again.
    #[error("the scheduler refused: {reason}")]
    Refused { reason: String },
    /// Nothing was done, and the request may work later.
    #[error("the scheduler's queue is full: {reason}")]
    QueueFull { reason: String },
    /// The request may or may not have been carried out. The next poll tells.
    #[error("the scheduler did not answer: {reason}")]
    Unanswered { reason: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inventory {
    pub hosts: Vec<SchedulerHost>,
    /// The listed queues; the first is the default.
    pub queues: Vec<SchedulerQueue>,
    /// Whether a script that does not say otherwise may be started again.
    pub requeues_by_default: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulerQueue {
    pub name: String,
    pub max_wall_time: Option<Duration>,
    pub default_memory_per_core_mib: Option<u64>,
    /// A job that asks for more is given more cores, and billed for them.
    pub max_memory_per_core_mib: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulerHost {
    pub name: String,
    pub cores: u32,
    /// The memory that jobs can be given.
    pub memory_mib: u64,
    pub queues: Vec<String>,
    /// Whether the scheduler has powered the host down, and would power it up for a job.
    pub asleep: bool,
    /// Why the scheduler starts no job on the host.
    pub closed: Option<String>,
    /// It is drained or offline there, and so was closed on purpose.
    #[serde(default)]
    pub is_drained: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostChoice<Hosts = Vec<String>> {
    pub allowed: Hosts,
    /// A subset to use if it has room now. Absent when all are equal.
    pub preferred: Option<Hosts>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OwnerQuery {
    pub owner: String,
    /// The placeholders whose end must be reported even if only the accounting still has them.
    pub placeholders: Vec<(AttemptId, SchedulerJobId)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchedulerJob {
    /// The attempt that the job's mark names.
    pub attempt: AttemptId,
    pub role: JobRole,
    pub id: SchedulerJobId,
    /// Any user can copy our mark, so the master trusts it only if this is the expected owner.
    pub owner: String,
    pub state: SchedulerJobState,
    pub restarts: u32,
    /// A preempted job may still run for a grace time.
    pub is_preempted: bool,
    /// This is `Duration::MAX` for a job without a limit.
    pub time_limit: Option<Duration>,
    /// How much of that limit is gone, if the scheduler says so exactly.
    pub time_used: Option<Duration>,
    /// This is present once the job's script has exited.
    pub exit_code: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JobRole {
    Placeholder,
    Inner,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SchedulerJobState {
    /// The reason is the scheduler's. A state that the driver does not know counts as pending.
    Pending {
        reason: String,
        obstacle: Obstacle,
    },
    /// This includes jobs that are suspended, and jobs whose processes are being ended.
    Running,
    Ended(JobEnd),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobEnd {
    /// The script ended by itself, with any status.
    Exited,
    Cancelled,
    TimedOut,
    OutOfMemory,
    /// The job used more cores or CPU time than it had asked for.
    OverLimit,
    Preempted,
    NodeFailed,
    /// The scheduler no longer knows the job.
    Vanished,
    /// Cancelled after it was given hosts, with no sign that its script ran.
    CancelledAtLaunch,
    /// Cancelled within a second of its start.
    CancelledAtOnce {
        /// Seconds since 1970, by the scheduler's clock.
        started: u64,
    },
    /// The script was stopped, and the job waits in the queue again under the same id.
    Requeued,
}

impl JobEnd {
    pub fn is_cancellation(self) -> bool {
        matches!(self, Self::Cancelled | Self::CancelledAtLaunch | Self::CancelledAtOnce { .. })
    }
}

/// What keeps one of our jobs pending, as far as that bears on a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The job is the next to start, once cores come free.
    Resources,
    Priority,
    /// A limit on what one job may ask for, or on what its owner's running jobs leave to it.
    Limit {
        on_time: bool,
        on_memory: bool,
    },
    /// The scheduler could not start the job, which is held until an admin releases it.
    LaunchFailed,
    Other,
}
