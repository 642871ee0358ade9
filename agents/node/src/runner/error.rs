//! Why a node could not run its job.

use std::path::PathBuf;

use topcluster_protocol::node::ShareRefusal;

use crate::error::Cannot;
use crate::own_image::systemd::NoSystemd;
use crate::steps::PlanError;
use crate::uplink::CallError;

#[derive(Debug, thiserror::Error)]
pub(super) enum JobError {
    /// Another node or another attempt might do better. A failed system call is this by default.
    #[error(transparent)]
    SiteFault(#[from] Cannot),
    #[error(transparent)]
    JobFault(Cannot),
    #[error("the job has no node of rank {0}")]
    NoSuchRank(u32),
    #[error("the job was resumed, but its script runs on another of its hosts")]
    ScriptElsewhere,
    #[error("cannot {action}: it has {free_mib} MiB free, and the job asks for {needed_mib}")]
    NoRoom { action: String, free_mib: u64, needed_mib: u64 },
    #[error("cannot share {} with the job's VM: {}", .0.display(), .1)]
    NotShared(PathBuf, ShareRefusal),
    #[error("cannot use {} as the working directory: only its VM has it, so results would be lost", .0.display())]
    OnlyInGuest(PathBuf),
    #[error("an application's `{action}` action failed: {cause}")]
    Plan { action: &'static str, cause: PlanError },
    #[error("the payload ended with the code {code}, but: {failures}")]
    Results { code: u8, failures: String },
    #[error(transparent)]
    NotPublished(CallError),
    #[error(transparent)]
    Systemd(#[from] NoSystemd),
    #[error("the job was ended")]
    Ended,
}
