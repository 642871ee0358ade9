//! What the master asks of a batch scheduler.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use topcluster_model::setup::HoldOptions;
use topcluster_model::{AttemptId, HoldEnd, Obstacle, Shape};
use topcluster_protocol::node::Enrolment;

/// The scheduler's own id for a job. It may be recycled, so jobs are recognised by our mark.
pub type SchedulerJobId = String;

/// Every call may be repeated, and returns within a bounded time.
#[async_trait]
pub trait Scheduler: Send + Sync {
    /// The hosts and queues that the site has listed for us.
    async fn describe(&self) -> Result<SiteLimits, SchedulerError>;

    /// Says what the scheduler's configuration lacks, and changes nothing.
    async fn examine(&self, report: &mut topcluster_doctor::Report);

    /// Submits a placeholder as the job's owner, marked with the site's name and the attempt.
    async fn submit_hold(&self, hold: &HoldRequest) -> Result<SchedulerJobId, SchedulerError>;

    /// Changes where a hold may start. A hold that has started or ended is left alone.
    async fn revise_hold(&self, id: &str, hosts: &HostChoice) -> Result<(), SchedulerError>;

    /// Ends jobs. One that has ended or is unknown is not an error.
    async fn cancel(&self, ids: &[SchedulerJobId]) -> Result<(), SchedulerError>;

    /// Stops a hold and queues it again. Only a scheduler that requeues inner jobs is asked.
    async fn requeue_hold(&self, _id: &str) -> Result<(), SchedulerError> {
        Ok(())
    }

    /// Makes a running hold end at `end`, if that is sooner and its limit is still `padded`.
    /// Only a scheduler that times batch jobs is asked.
    async fn trim_hold(&self, _trim: &Trim) -> Result<(), SchedulerError> {
        Ok(())
    }

    /// Has the scheduler send its mail for a job's end. Only one that takes `--mail-type` is asked.
    async fn mail_end(&self, _mail: &EndMail) -> Result<(), SchedulerError> {
        Ok(())
    }

    /// Every job of these owners with our mark that the scheduler still knows, and perhaps others'.
    async fn poll(&self, watches: &[Watch]) -> Result<Vec<Sighting>, SchedulerError>;

    /// How many owners one query covers.
    fn owners_per_poll(&self) -> usize {
        usize::MAX
    }

    /// The owner of the job with this id, if the scheduler has one.
    async fn owner_of(&self, id: &str) -> Result<Option<String>, SchedulerError>;

    /// Whether guests can join as nodes. If not, the calls below are never made.
    fn registers_guests(&self) -> bool;

    async fn enrolment(&self, node: &GuestNode) -> Result<Enrolment, SchedulerError>;

    /// Waits for the enrolled nodes to appear, then submits a job that only they can run.
    async fn submit_inner(&self, job: &InnerRequest) -> Result<SchedulerJobId, SchedulerError>;

    /// The nodes that guests have joined as, also those of another site on the same scheduler.
    async fn registered_guests(&self) -> Result<Vec<String>, SchedulerError>;

    /// Ends whatever runs on these nodes, dead or alive, and deletes their records.
    async fn unregister(&self, nodes: &[String]) -> Result<(), SchedulerError>;
}

#[derive(Debug, thiserror::Error)]
pub enum SchedulerError {
    /// It would be refused again.
    #[error("the scheduler refused: {reason}")]
    Refused { reason: String },
    /// Nothing was done, and it may work later.
    #[error("the scheduler's queue is full: {reason}")]
    QueueFull { reason: String },
    /// It may or may not have been done. `poll` tells.
    #[error("the scheduler did not answer: {reason}")]
    Unanswered { reason: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SiteLimits {
    pub hosts: Vec<SchedulerHost>,
    /// The listed queues; the first is the default.
    pub queues: Vec<SchedulerQueue>,
    /// Whether a script that does not say otherwise may be started again.
    pub requeues_by_default: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SchedulerQueue {
    pub name: String,
    pub max_wall_time: Option<Duration>,
    pub default_memory_per_core_mib: Option<u64>,
    pub max_memory_per_core_mib: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SchedulerHost {
    pub name: String,
    pub cores: u32,
    /// What jobs can be given.
    pub memory_mib: u64,
    pub queues: Vec<String>,
    /// The scheduler has powered it down, and powers it up for a job.
    pub asleep: bool,
    /// Why the scheduler starts nothing on it.
    pub closed: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HoldRequest {
    pub attempt: AttemptId,
    pub owner: String,
    /// The user's text, which may hold anything.
    pub name: String,
    pub project: Option<String>,
    /// One, or for Slurm several with commas between them.
    pub queue: Option<String>,
    /// Only a likely outcome, if `options` has the script's own.
    pub shape: Shape,
    /// For each of what `memory_per` names.
    pub memory_mib: Option<u64>,
    pub wall_time: Option<Duration>,
    pub exclusive: bool,
    /// Whether the scheduler may stop it and start it again.
    pub rerunnable: bool,
    pub options: HoldOptions,
    pub hosts: HostChoice,
    /// Ahead of the queue if the site allows it: an earlier attempt has waited its turn.
    pub urgent: bool,
    /// Behind all of the site's own work: the hold only prepares for later jobs.
    pub background: bool,
    pub keeper: KeeperCommand,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostChoice {
    pub allowed: Vec<String>,
    /// A subset to use if it has room now. Empty when all are equal.
    pub preferred: Vec<String>,
}

/// On each held host the placeholder runs, with `token` in `TOKEN_VARIABLE`:
/// `PROGRAM... keep --socket SOCKET --attempt A --position P --hosts N --cores C`.
/// It exits with the status of the keeper at position 0. Each restart makes A the next attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeeperCommand {
    pub program: Vec<String>,
    pub socket: PathBuf,
    pub token: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestNode {
    pub name: String,
    pub address: std::net::IpAddr,
    pub cores: u32,
    pub memory_mib: u64,
}

/// Runs `guest::AGENT_PATH runner` as the owner on the first of `nodes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InnerRequest {
    pub attempt: AttemptId,
    pub owner: String,
    pub name: String,
    pub rerunnable: bool,
    pub nodes: Vec<GuestNode>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndMail {
    pub owner: String,
    pub name: String,
    pub project: Option<String>,
    pub queue: Option<String>,
    pub arguments: Vec<String>,
    pub exit_code: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trim {
    pub id: SchedulerJobId,
    pub padded: Duration,
    pub end: SystemTime,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Watch {
    pub owner: String,
    /// Holds whose end matters even if the scheduler has it only in its accounts.
    pub holds: Vec<(AttemptId, SchedulerJobId)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// As in its mark.
    pub attempt: AttemptId,
    pub role: JobRole,
    pub id: SchedulerJobId,
    /// Any user can copy our mark, so the master believes it only on the job's owner's jobs.
    pub owner: String,
    pub state: SightingState,
    /// How often it was requeued.
    pub restarts: u32,
    /// It may still run, for a grace time.
    pub is_preempted: bool,
    /// `Duration::MAX` if it has none.
    pub time_limit: Option<Duration>,
    /// Of one whose script has exited.
    pub exit_code: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JobRole {
    Hold,
    Inner,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SightingState {
    /// With the scheduler's reason. A state that the driver does not know is also this.
    Pending {
        reason: String,
        obstacle: Obstacle,
    },
    /// Also while suspended, and while its processes are being ended.
    Running,
    Ended(HoldEnd),
}
