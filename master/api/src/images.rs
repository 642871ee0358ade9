//! The site's images and their revisions.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SiteImage {
    pub name: String,
    pub os: String,
    /// The one that jobs get. Absent until one has passed its probe.
    pub revision: Option<String>,
    /// Those that are up and offer that revision.
    pub hosts: Vec<String>,
    /// `current`, or else that of a later revision: `probing`, `copying` or `failed`.
    pub state: RevisionState,
    /// The latest first. One that is out of use is listed until it has been deleted.
    pub revisions: Vec<RevisionStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RevisionStatus {
    pub revision: String,
    pub state: RevisionState,
    pub size_mib: u64,
    /// How many of the hosts that are up have it.
    pub on_hosts: usize,
    /// How many more are to get it.
    pub awaited_by: usize,
    /// The copies that are under way.
    pub copies: Vec<ImageCopy>,
    /// Running and pooled VMs that rest on it.
    pub vms: usize,
    /// Whether a resumable job rests on it.
    pub has_checkpoints: bool,
    /// Why it failed, or why hosts could not copy or probe it.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImageCopy {
    pub host: String,
    /// Absent for the master's machine.
    pub from: Option<String>,
    pub copied_mib: u64,
}

/// The master stores these by their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RevisionState {
    /// No host has booted it yet.
    Probing,
    /// It boots. Jobs get it once the hosts have it.
    Copying,
    Current,
    /// Kept for a rollback.
    Previous,
    Replaced,
    /// It does not boot.
    Failed,
    RolledBack,
    /// A later one came into use first.
    Overtaken,
    Removed,
}
