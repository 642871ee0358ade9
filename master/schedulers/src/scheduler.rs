//! What the master asks of a batch scheduler.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use topcluster_model::setup::SchedulerOptions;
use topcluster_model::{
    AttemptId, HostChoice, Inventory, OwnerQuery, Per, RunningJob, SchedulerJob, SchedulerJobId,
    Shape,
};
use topcluster_protocol::node::Enrolment;

use crate::error::{Result, refused};

const NO_GUESTS: &str = "this scheduler registers no guests";

/// Every call may be repeated, and returns within a bounded time.
#[async_trait]
pub trait Scheduler: Send + Sync {
    /// The hosts and queues that the site has listed for us.
    async fn describe(&self) -> Result<Inventory>;

    /// Says what the scheduler's configuration lacks, and changes nothing.
    async fn examine(&self, report: &mut topcluster_doctor::Report);

    /// Submits a placeholder as the job's owner, marked with the site's name and the attempt.
    async fn submit_placeholder(&self, request: &PlaceholderRequest) -> Result<SchedulerJobId>;

    /// Changes where a placeholder may start. If it has started or ended, nothing is done.
    async fn revise_placeholder(&self, id: &str, hosts: &HostChoice) -> Result<()>;

    /// Ends jobs. A job that has ended or is unknown is not an error.
    async fn cancel(&self, ids: &[SchedulerJobId]) -> Result<()>;

    /// Stops a placeholder and queues it again. Only schedulers that requeue inner jobs are asked.
    async fn requeue_placeholder(&self, _id: &str) -> Result<()> {
        Ok(())
    }

    /// How long it may take until a job's start is in the scheduler's saved state.
    fn forgets_starts_for(&self) -> Duration {
        Duration::ZERO
    }

    /// Requeues a user's own job that has been saved, unless it has been cancelled or has had more
    /// than these restarts. Only Slurm's jobs can be resumable of their own.
    async fn retain_job(&self, _id: &str, _restarts: u32) -> Result<()> {
        Ok(())
    }

    /// Says where such a job may start again. If it is not pending, nothing is done.
    async fn restart_job(&self, _restart: &Restart) -> Result<()> {
        Ok(())
    }

    /// Makes a running placeholder end at `end`, if that is sooner and its limit is still `padded`.
    /// Only a scheduler that times batch jobs is asked.
    async fn trim_placeholder(&self, _trim: &Trim) -> Result<()> {
        Ok(())
    }

    /// Has the scheduler mail a job's end. Only a scheduler that takes `--mail-type` is asked.
    async fn mail_end(&self, _mail: &EndMail) -> Result<()> {
        Ok(())
    }

    /// Every job of these owners that has our mark or is asked about as adopted, if the scheduler
    /// still knows it, and perhaps others'.
    async fn poll(&self, queries: &[OwnerQuery]) -> Result<Vec<SchedulerJob>>;

    fn owners_per_poll(&self) -> usize {
        usize::MAX
    }

    /// The owner of the job with this id, if the scheduler shows such a job to its users.
    async fn owner_of(&self, _id: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Describes a job of anybody's, if it is running. `id` and `cores`, which has a number for each
    /// host, are what its variables say, and are used only as far as the scheduler agrees.
    async fn running_job(&self, _id: &str, _cores: &[u32]) -> Result<Option<RunningJob>> {
        Ok(None)
    }

    /// The options for `keep` that say what the scheduler does with a job's processes.
    async fn keeper_options(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Whether guests can join as nodes. If not, the calls below are never made.
    fn registers_guests(&self) -> bool {
        false
    }

    async fn enrolment(&self, _node: &GuestNode) -> Result<Enrolment> {
        Err(refused(NO_GUESTS))
    }

    /// Waits for the enrolled nodes to appear, then submits a job that only they can run.
    async fn submit_inner(&self, _job: &InnerRequest) -> Result<SchedulerJobId> {
        Err(refused(NO_GUESTS))
    }

    /// The nodes that guests have joined as, including another site's on the same scheduler.
    async fn registered_guests(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Ends whatever runs on these nodes, dead or alive, and deletes their records.
    async fn unregister(&self, _nodes: &[String]) -> Result<()> {
        Err(refused(NO_GUESTS))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlaceholderRequest {
    pub attempt: AttemptId,
    pub owner: String,
    /// The job's name as the user gave it, which may contain any character.
    pub name: String,
    pub project: Option<String>,
    /// One queue, or for Slurm several with commas between them.
    pub queue: Option<String>,
    /// If `options` has the script's own shape, this is only the likely outcome.
    pub shape: Shape,
    /// The memory for each unit of `options.memory_per`, or of the shape.
    pub memory_mib: Option<u64>,
    pub wall_time: Option<Duration>,
    pub exclusive: bool,
    /// Whether the scheduler may stop the placeholder and start it again.
    pub rerunnable: bool,
    pub options: SchedulerOptions,
    pub hosts: HostChoice,
    /// Goes ahead of the queue if the site allows that, since an earlier attempt has waited.
    pub urgent: bool,
    /// Goes behind all of the site's own work, since it only prepares for later jobs.
    pub background: bool,
    pub keeper: KeeperCommand,
}

/// On each allocated host the placeholder runs, with `token` in `TOKEN_VARIABLE`:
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

impl PlaceholderRequest {
    pub(crate) fn cores_per_task(&self) -> u32 {
        self.options.cores_per_task.unwrap_or(1).max(1)
    }

    pub(crate) fn memory_per(&self) -> Per {
        self.options.memory_per.unwrap_or(self.shape.memory_per())
    }
}

/// The queue that a job asks for, or else the first that the site has listed.
pub(crate) fn listed_queue<'a>(listed: &'a [String], asked: Option<&str>) -> Result<&'a str> {
    let found = listed.iter().find(|name| asked.is_none_or(|asked| asked == *name));
    found.map(String::as_str).ok_or_else(|| {
        let (asked, listed) = (asked.unwrap_or("default"), listed.join(", "));
        refused(format!("`{asked}` is not among the site's queues: {listed}"))
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restart {
    pub id: SchedulerJobId,
    /// Without any hosts, the job is held.
    pub hosts: HostChoice,
    pub shape: Shape,
    /// The hold that it may have is ours.
    pub may_release: bool,
}
