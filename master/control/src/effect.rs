//! All that the master asks of its driver.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use topcluster_addl::Bundle;
use topcluster_engine::{BuildKey, HostOrder, Place, SchedulerCall, Time};
use topcluster_model::{JobId, Name};
use topcluster_protocol::host::MasterToHost;
use topcluster_services::PlanRequest;

use crate::{Array, ArrayTerms, GroupingRequest, Job, LinkId, Sample, ServiceKey, Submission};

pub enum Effect {
    Scheduler(SchedulerCall),
    /// An order about nodes or VMs. [`crate::Control::message_for`] puts it into the protocol's words.
    Order(LinkId, HostOrder),
    Message(LinkId, Box<MasterToHost>),
    /// Answers a node's call for the next member with a launch of the job that it now serves.
    LaunchNext {
        link: LinkId,
        place: Place,
        call: u64,
    },
    /// To be stored in one transaction with the changed records.
    Archive(Archive),
    /// Asks how a job that is not open has ended. Answered by `Command::Recalled`.
    Recall(JobId),
    Task(Task),
}

/// What the master has no more need of in memory.
#[derive(Clone)]
pub enum Archive {
    /// A new job or array.
    Accepted {
        id: JobId,
        owner: Name,
        receipt: Option<Receipt>,
    },
    /// What a job runs. A member's lacks its script, which is in the array's.
    Submission {
        id: JobId,
        owner: Name,
        submission: Arc<Submission>,
    },
    /// An array's document, which [`crate::Stored`] needs for as long as the array is open. A
    /// rerun needs it later.
    Source {
        id: JobId,
        owner: Name,
        source: Bytes,
        may_have_passwords: bool,
    },
    /// A template with all that it imports.
    Bundle {
        hash: String,
        bundle: Box<Bundle>,
    },
    /// What a rerun needs besides the document. It comes before the end of an array that may have one.
    Terms {
        id: JobId,
        owner: Name,
        terms: Box<ArrayTerms>,
    },
    EndedJob(Box<Job>),
    EndedArray(Box<Array>),
    /// A job or an array that had ended is rerun, and leaves the archive.
    Reopened(JobId),
    Sample(Sample),
}

/// What lets a repeated submission get its first answer.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub key: String,
    /// Of the request, so that a key that is used again by mistake is noticed.
    pub digest: String,
}

/// Work that is too slow for the task that owns the state.
pub enum Task {
    /// Answered by `Command::Planned`.
    Plan(ServiceKey, Box<PlanRequest>),
    /// Answered by `Command::Grouped`.
    Group(Box<GroupingRequest>),
    /// Answered by `Command::ShareChecked`.
    CheckShare(Name),
    RemoveBuild(BuildKey),
    /// Removes the downloads and unfinished builds of allocations that this job asked for.
    RemoveScratch(JobId),
    /// Forgets the jobs that ended before `before`, with their logs.
    ForgetJobs {
        before: Time,
        now: Time,
    },
    /// Removes the uploads that no open job can name. It has when each owner's oldest was submitted.
    PruneUploads(HashMap<Name, Time>),
    /// Keeps templates, packages, builds and downloads within their bounds.
    Sweep(Box<Sweep>),
}

/// What the master still needs of the driver's disk.
#[derive(Clone)]
pub struct Sweep {
    pub now: Time,
    /// The jobs that ended before this are forgotten.
    pub before: Time,
    /// Each kept build, and whether an open job may unpack it.
    pub builds: Vec<(BuildKey, bool)>,
    /// The hashes of the templates that are on offer, or that an open array or a service has.
    pub bundles: BTreeSet<String>,
    /// The jobs after which an allocation is named.
    pub allocated: BTreeSet<JobId>,
}
