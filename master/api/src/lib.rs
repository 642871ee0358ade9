//! The JSON of the API, which the command line prints as it is.

mod access;
mod applications;
mod case;
mod checkpoints;
mod files;
mod images;
mod job_ref;
mod prediction;
mod site;
mod usage;

use std::time::SystemTime;

pub use access::{IssuedToken, NewToken, Token, Tunnel, munge_purpose};
pub use applications::{
    ApplicationDetails, ApplicationStatus, Deprecation, NewApplication, SoftwareCheck,
    TemplateDocument, is_application,
};
pub use case::fold_case;
pub use checkpoints::{LastCheckpoint, Resumable, Resume};
pub use files::{KeptFile, SentFile, TemplateFiles};
pub use images::{ImageCopy, RevisionState, RevisionStatus, SiteImage};
pub use job_ref::{BadJobRef, JobRef, without_server};
pub use prediction::Prediction;
use serde::{Deserialize, Serialize};
pub use site::{AuditEntry, AuditFilter, CredentialStatus, Masters, Reloaded, Standby};
use topcluster_jsdl::{Application, JobDescription, Located, ReadError, Resources};
use topcluster_model::{JobId, NodeKind, Obtained, RunMode, Shape};
pub use usage::{BadUsageKey, Usage, UsageKey};
use utoipa::{IntoParams, ToSchema};

/// The most jobs in one request or answer.
pub const MAX_PAGE: usize = 500;

/// The body of every answer that is not a success.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: Problem,
}

/// An error or a warning, with its place in the submitted document if it has one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub message: String,
    pub line: Option<u32>,
    pub column: Option<u32>,
}

impl Problem {
    /// Line 0 stands for no place in a document.
    pub fn at(line: u32, message: impl Into<String>) -> Self {
        Self { message: message.into(), line: Some(line).filter(|line| *line > 0), column: None }
    }
}

impl From<ReadError> for Problem {
    fn from(error: ReadError) -> Self {
        Self { column: Some(error.column), ..Self::at(error.line, error.to_string()) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    #[schema(value_type = u64)]
    pub id: JobId,
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobStatus {
    #[schema(value_type = u64)]
    pub id: JobId,
    /// The id that people know it by: a member's is like `7_2`, and an adopted job's is the scheduler's.
    pub label: String,
    /// It was submitted to the scheduler, which has its output.
    pub adopted: bool,
    pub name: String,
    pub owner: String,
    /// Those that the job names, as `name/version`.
    #[serde(default)]
    pub applications: Vec<String>,
    /// What those require, and of a sweep what its later members have had besides.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_uses: Vec<String>,
    /// Which of all these are deprecated now, with the admin's messages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The owner's own image, with its digest once its tag has been fixed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Whether the job is root in its VMs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub root: bool,
    pub state: JobState,
    /// What the job is doing or waiting for, or why it ended as it did.
    pub detail: String,
    /// It waits for `release`. A sweep is held as a whole, so a member does not say so.
    #[serde(default)]
    pub held: bool,
    /// The admin who cancelled it. Null if its owner did, or if that was done in the scheduler.
    #[serde(default)]
    pub cancelled_by: Option<String>,
    pub exit_code: Option<u8>,
    /// A signal or its wall time ended the payload, and `exit_code` is what a shell would report.
    #[serde(default)]
    pub killed: bool,
    pub attempts: usize,
    /// How often a resumable job has been saved.
    #[serde(default)]
    pub checkpoints: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumable: Option<Resumable>,
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String, format = DateTime)]
    pub submitted: SystemTime,
    /// The scheduler's ids for the placeholder and for an inner job.
    pub placeholder: Option<String>,
    pub inner_job: Option<String>,
    pub nodes: Vec<JobNode>,
    pub seconds: Seconds,
    pub prediction: Option<Prediction>,
    pub sweep: Option<SweepSummary>,
    #[schema(value_type = Option<u64>)]
    pub member_of: Option<JobId>,
    /// A member's, in its array. The members of a JSDL sweep count from 1.
    pub index: Option<u64>,
}

/// The members are the jobs from `first` on, and the other counts add up to `members`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SweepSummary {
    pub members: u64,
    #[schema(value_type = u64)]
    pub first: JobId,
    /// So many from `first` on have had their turn to be sent to the scheduler.
    pub made: u64,
    pub queued: u64,
    pub running: u64,
    pub completed: u64,
    pub failed: u64,
    pub cancelled: u64,
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, default)]
pub struct JobFilter {
    /// An admin sees everybody's jobs without it.
    pub owner: Option<String>,
    pub state: Option<JobState>,
    /// A part of the name, in any case.
    pub name: Option<String>,
    /// `name`, or `name/version` with the whole version: the job names or requires it.
    pub app: Option<String>,
    /// The scheduler's id for the job's placeholder or inner job.
    pub scheduler_id: Option<String>,
    /// List this sweep's members. Otherwise a sweep is one job.
    #[param(value_type = Option<u64>)]
    pub sweep: Option<JobId>,
    /// With `sweep`, leave out the members that have neither had their turn nor been cancelled alone.
    pub made: bool,
    #[param(inline)]
    pub order: Order,
    /// The `next` of the page before.
    #[param(value_type = Option<u64>)]
    pub after: Option<JobId>,
    /// At most 500. A page may be short, or empty, and yet have a `next`.
    pub limit: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Oldest,
    Newest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Queued,
    Preparing,
    Running,
    /// A resumable job has been saved, and waits for `resume`.
    Checkpointed,
    Completed,
    Failed,
    Cancelled,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobNode {
    pub name: String,
    pub host: String,
    #[schema(value_type = String, pattern = "^(physical|virtual)$")]
    pub kind: NodeKind,
    pub cores: u32,
    pub image: Option<String>,
    #[schema(value_type = Option<String>, pattern = "^(cold|saved|paused|checkpoint)$")]
    pub obtained: Option<Obtained>,
    /// A `cold` VM was cloned from a clean state, and did not boot.
    #[serde(default)]
    pub cloned: bool,
    /// What the node lacked.
    pub installed: Vec<Installed>,
    /// A VM's `cpu_seconds`, `peak_memory_mib`, `oom_kills` and `disk_filled`, renewed every 30 s.
    #[schema(value_type = Option<Object>)]
    pub usage: Option<topcluster_model::VmUsage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Installed {
    pub application: String,
    pub built: bool,
}

/// Of the last attempt, so far. `queued` counts from submission, earlier attempts included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Seconds {
    pub queued: f64,
    pub obtain: f64,
    pub deploy: f64,
    /// Joining the scheduler, and the applications' `start` actions.
    pub start: f64,
    pub run: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobPage {
    pub jobs: Vec<JobStatus>,
    /// The `after` of the next page, if there may be one.
    #[schema(value_type = Option<u64>)]
    pub next: Option<JobId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct JobList {
    /// At most 500.
    pub ids: Vec<JobRef>,
    /// Spares a job that has its hosts, and such members of a sweep.
    #[serde(default)]
    pub only_queued: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Cancelled {
    pub jobs: Vec<JobStatus>,
    /// There are no such jobs that the caller may see.
    pub unknown: Vec<JobRef>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reopened {
    pub job: JobStatus,
    /// The jobs and sweeps that had failed because they depend on it, and now wait again.
    #[schema(value_type = Vec<u64>)]
    pub dependents: Vec<JobId>,
    /// Why others that depend on it stay failed.
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    #[schema(value_type = u64)]
    pub id: JobId,
    pub label: String,
    pub state: JobState,
    /// Sentences, for people.
    pub reasons: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostStatus {
    pub name: String,
    pub state: HostState,
    /// Why it, or one of its images, gets no new jobs.
    pub reason: Option<String>,
    /// The scheduler's own state and reason, as in `DRAIN: new fan`, while it starts no job there.
    #[serde(default)]
    pub scheduler_reason: Option<String>,
    pub os: Option<String>,
    pub cores: u32,
    pub held_cores: u32,
    pub memory_mib: u64,
    pub accelerator: Option<String>,
    pub images: Vec<ImageStatus>,
    /// Installed by the admin or under the site prefix.
    pub applications: Vec<String>,
    pub running_vms: usize,
    pub pooled_vms: usize,
}

impl HostStatus {
    /// How every host's `reason` ends while an admin has paused the site.
    pub const PAUSED: &str = "all starts are paused";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    Up,
    /// Its agent is not connected.
    Down,
    /// The scheduler has powered it down, and powers it up for a job.
    Asleep,
    /// By an admin, or in the scheduler.
    Drained,
    /// It is in none of the queues that we may use.
    Unlisted,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImageStatus {
    pub name: String,
    pub os: String,
    #[schema(value_type = String, pattern = "^(direct|registered)$")]
    pub mode: RunMode,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CacheEntry {
    pub name: String,
    pub host: String,
    /// `own-image` stands for any that its owner has brought.
    pub image: String,
    pub cores: u32,
    pub memory_mib: u64,
    pub disk_mib: u64,
    pub state: CacheState,
    /// Who alone may reuse it, unless its image is shared.
    pub owner: Option<String>,
    pub pinned: bool,
    pub idle_seconds: f64,
    /// Seconds that it is expected to save the next job: `boot_value` and its applications'.
    pub value: f64,
    pub boot_value: f64,
    /// What the policy evicts by, lowest first.
    pub score: f64,
    pub applications: Vec<CachedApp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CacheState {
    InUse,
    Paused,
    Saved,
}

/// `value` is `deploy_seconds * probability / replicas`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CachedApp {
    pub application: String,
    pub deploy_seconds: f64,
    pub probability: f64,
    pub replicas: u32,
    pub value: f64,
}

/// A low-priority job that only obtains a node and installs an application on it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Preparation {
    pub os: Option<String>,
    /// `name` or `name/version`, or several with commas between them.
    pub application: Option<String>,
    #[schema(value_type = Option<String>, pattern = "^(physical|virtual)$")]
    pub kind: Option<NodeKind>,
    pub host: Option<String>,
    pub cores: Option<u32>,
    pub memory_mib: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    pub reason: String,
    /// Save the host's resumable jobs, so that they go on elsewhere.
    #[serde(default, rename = "move", skip_serializing_if = "std::ops::Not::not")]
    pub moves_jobs: bool,
}

impl From<Preparation> for JobDescription {
    fn from(preparation: Preparation) -> Self {
        let applications = Application::listed(preparation.application.as_deref().unwrap_or(""), 0);
        let cores_each = preparation.cores.unwrap_or(1).max(1);
        Self {
            name: Some("topcluster-prepare".into()),
            applications,
            resources: Resources {
                shape: Located::nowhere(Shape::Nodes { nodes: 1, cores_each }),
                memory_mib: preparation.memory_mib.map(Located::nowhere),
                os: preparation.os.map(Located::nowhere),
                hosts: preparation.host.map(|host| Located::nowhere(vec![host])),
                node_kind: preparation.kind.map(Located::nowhere),
                ..Resources::default()
            },
            ..Self::default()
        }
    }
}
