//! The master's state as JSON records that a driver stores one by one.

use serde::{Deserialize, Serialize};
use topcluster_engine::HostId;
use topcluster_model::{JobId, Name};

use crate::{Counters, ServiceKey};

/// A record sorts after those that it refers to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordKey {
    Engine(topcluster_engine::RecordKey),
    Totals,
    /// The hash of the offered template with this `name/version`, the name in lower case.
    Template(String),
    /// The default versions and the deprecated ones.
    Preferences,
    /// The revisions of one of the site's images.
    SiteImage(Name),
    /// What a host has measured.
    Readings(HostId),
    /// An owner's latest jobs that were sized by prediction.
    SizedRuns(Name),
    Service(ServiceKey),
    /// What an array was accepted with, which never changes.
    ArrayTerms(JobId),
    Array(JobId),
    /// A member that was cancelled before it was made.
    CancelledMember(JobId),
    /// A member that has ended, and waits to be made again.
    RerunMember(JobId),
    Job(JobId),
    /// The saves of a job, open or not, that no host has removed yet.
    Leftovers(JobId),
}

#[derive(Default)]
pub struct Changes {
    /// A key without a record is to be deleted.
    pub records: Vec<(RecordKey, Option<Vec<u8>>)>,
    /// The jobs and arrays whose status may have changed.
    pub jobs: Vec<JobId>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Totals {
    pub(crate) last_job: u64,
    /// The scheduler does not run a script again unless the script asks for that.
    pub(crate) no_requeue_by_default: bool,
    pub(crate) counters: Counters,
}
