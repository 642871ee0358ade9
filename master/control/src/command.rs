//! All that can change the master's state.

use std::sync::Arc;

use bytes::Bytes;
use topcluster_addl::Bundle;
use topcluster_api::{Accepted, ApplicationStatus, Preparation};
use topcluster_engine::{AllocationId, BuildKey, Demand, Place, SchedulerReport};
use topcluster_jsdl::Document;
use topcluster_model::{JobId, Name, RunningJob, SchedulerError, Software, VmId};
use topcluster_placement::Topology;
use topcluster_protocol::adoption::Answer;
use topcluster_protocol::host::HostToMaster;
use topcluster_protocol::node::Enrolment;
use topcluster_protocol::site_image::Stock;
use topcluster_protocol::terminal::AdminShell;
use topcluster_services::views::ServiceStatus;
use topcluster_services::{HitRate, PlanResult, Service};

use crate::{
    Config, Dependencies, LinkId, Progress, Receipt, Rerun, ServiceKey, Size, SizingRequest,
    Submission,
};

/// The driver has checked that the caller may give it. Reports may be repeated or outdated.
pub enum Command {
    // From users.
    /// Replies with `Accepted`.
    Submit(Box<Submit>),
    /// Submits a job that needs no document read, as a replay does. Replies with `Accepted`.
    Enqueue {
        name: Name,
        demand: Demand,
        submission: Arc<Submission>,
    },
    /// Gathers what it takes to size a job that leaves its size open. Replies with `Sizing`.
    Size(Submitter, Arc<Document>),
    /// Changes nothing, and fails if the site cannot offer this to the user. Replies with `Warnings`.
    CheckSoftware(Submitter, Box<Software>),
    /// Replies with `Adoption`.
    Adopt(Box<Adopt>),
    /// As its owner.
    Cancel(JobId),
    /// None of these fails because it depends on another of them. `only_queued` spares the jobs and
    /// members that have their hosts.
    CancelAll {
        ids: Vec<JobId>,
        only_queued: bool,
        /// Who asks, which those that are another's keep on record.
        by: Name,
    },
    Hold(JobId),
    Release(JobId),
    /// Has a resumable job saved, after which it waits for `Resume`.
    Checkpoint(JobId),
    /// With `may_rewind`, it goes on even from a checkpoint that it has run past.
    Resume {
        id: JobId,
        may_rewind: bool,
    },
    /// Opens what has failed again. The driver gathers one at a time for each owner.
    Rerun(Box<Rerun>),
    /// Deploys a service, or updates the owner's service of that name. Replies with `Service`.
    Deploy(Submitter, Box<Service>),
    /// Replies with `Service`.
    Scale(ServiceKey, Option<HitRate>),
    /// Replies with `Service`.
    Stop(ServiceKey),
    /// Asks the scheduler for its hosts, unless that has just been done.
    RefreshListing {
        fresh_for: std::time::Duration,
    },

    // From admins.
    /// Replies with `Application`.
    AddApplication(Box<Bundle>),
    RemoveApplication {
        name: String,
        version: String,
    },
    /// Without a version, the newest is the default again.
    SetDefault {
        name: String,
        version: Option<String>,
    },
    /// Without a message, the version is no longer deprecated.
    Deprecate {
        name: String,
        version: String,
        message: Option<String>,
    },
    /// Warms a VM or builds an application, in a job of this owner. Replies with `Accepted`.
    Prepare(Name, Box<Preparation>),
    /// With a reason, the host gets no new jobs. Without one, it is back in use.
    Drain {
        host: String,
        reason: Option<String>,
        /// Its resumable jobs are saved, and go on elsewhere.
        moves_jobs: bool,
    },
    Pause,
    /// Also releases the jobs that are held because a backup was restored.
    Unpause,
    /// The site's name, scheduler, secret and prefix must be what they were.
    Reconfigure(Box<Config>),
    RollBackImage(Name),
    RemoveImage(Name),
    Evict(VmId),
    Pin(VmId, bool),
    /// Replies with `Node`.
    OpenShell(VmId, AdminShell),

    // From hosts and the scheduler.
    FromHost(LinkId, HostToMaster),
    LinkClosed(LinkId),
    FromScheduler(SchedulerReport),
    /// The answer to `SchedulerCall::Enrol`.
    Enrolled(Place, Result<Enrolment, SchedulerError>),

    // From the driver, which has carried out an effect.
    /// The answer to `Effect::Recall`.
    Recalled(JobId, Progress),
    /// The job's submission could not be read, or not be made into an order.
    OrderFailed {
        allocation: AllocationId,
        reason: String,
    },
    BuildLost(BuildKey),
    /// What the images directory of the master's machine has.
    MasterHas(Box<Stock>),
    /// Whether the owner's records take more than their share of the master's disk.
    ShareChecked {
        owner: Name,
        is_over: bool,
    },
    Planned(ServiceKey, Box<PlanResult>),
    Grouped(Arc<Topology>),
}

#[derive(Clone, Debug)]
pub struct Submitter {
    pub name: Name,
    pub groups: Vec<Name>,
}

/// A job or an array, as a user sent it.
pub struct Submit {
    pub submitter: Submitter,
    pub source: Bytes,
    /// What `source` says.
    pub document: Arc<Document>,
    pub held: bool,
    /// Takes the place of the document's limit on an array's running members.
    pub max_running: Option<u32>,
    pub dependencies: Dependencies,
    /// For a document that leaves its size open.
    pub size: Option<Size>,
    pub receipt: Option<Receipt>,
}

/// A command in a job of the scheduler's has asked for its nodes, on the host at `link`.
pub struct Adopt {
    pub link: LinkId,
    pub submitter: Submitter,
    pub software: Software,
    pub job: RunningJob,
    pub caller: u64,
    pub resumable: Option<topcluster_protocol::adoption::ResumableScript>,
}

pub enum Reply {
    Done,
    Adoption(Answer),
    Accepted(Accepted),
    Sizing(Box<SizingRequest>),
    Service(Box<ServiceStatus>),
    Application(Box<ApplicationStatus>),
    Node(Place),
    Warnings(Vec<String>),
}
