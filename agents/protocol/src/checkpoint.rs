//! Orders about a resumable job's checkpoints, which lie in its owner's storage.
//!
//! ```text
//! DIRECTORY/ATTEMPT.ROUND/RANK.vm          the guest's disk and memory, sealed
//!                         RANK.files       the open files and locks of its shared directories
//!                         RANK.unlinked.N  an open file that had no name any more
//! ```

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use topcluster_model::{Baseline, JobId, Outputs, SaveId, SavedVm};

/// What the order for a resumable job's VM has besides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResumableVm {
    pub baseline: Baseline,
    /// A relative path begins at the owner's home.
    pub directory: PathBuf,
    pub outputs: Outputs,
    /// With this the VM is loaded, and stands still until its `Launch`.
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub save: SaveId,
    pub vm: SavedVm,
    /// When the last of the job's VMs stopped. Absent if the job has run on since.
    pub still_since: Option<SystemTime>,
}

/// Removes a job's saves that are older than `before`, except `keep`. A late repeat does no harm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pruning {
    pub job: JobId,
    pub owner: String,
    pub directory: PathBuf,
    pub before: SaveId,
    pub keep: Option<SaveId>,
    pub last_output: Option<SavedOutput>,
}

/// The output of a job that has ended without running again. The scheduler may have emptied its
/// files for a new start, and then the first VM's file has the only copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedOutput {
    pub save: SaveId,
    pub key: String,
    pub outputs: Outputs,
}
