//! What the engine knows of a resumable job: its terms, its checkpoint and the saves under way.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::{FixedImage, Name, Outputs, SaveCause, SaveId, SavedVm};

use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resumable {
    pub total_time: Duration,
    /// Holds the directories of the owner's jobs. A relative path begins at the owner's home.
    pub directory: std::path::PathBuf,
    pub outputs: Outputs,
    /// In earlier allocations.
    pub used: Duration,
    pub from: Option<Checkpoint>,
}

/// All of a job's VMs, saved in one round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub save: SaveId,
    pub cause: SaveCause,
    /// By rank.
    pub vms: Vec<(SavedSize, SavedVm)>,
    /// The hosts that they had, by position.
    pub hosts: Vec<Name>,
    pub image: Option<FixedImage>,
    /// The job may have run on past it, so that its files have moved on.
    pub is_outdated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedSize {
    /// Of its host, among the allocation's.
    pub position: usize,
    pub cores: u32,
    pub memory_mib: u64,
}

/// An allocation's progress towards a checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Saves {
    /// Raised whenever a saved VM may run on, so that no earlier save counts.
    pub round: u32,
    /// Present from when the VMs are to be saved without waiting for their time.
    pub cause: Option<SaveCause>,
    /// Why the latest round has failed.
    pub failure: Option<String>,
    pub(crate) retry: Option<Time>,
    /// When all of its keepers had arrived.
    pub(crate) granted: Option<Time>,
    /// When the scheduler will end the allocation.
    pub(crate) ends: Option<Time>,
    /// By rank, from the launch on.
    pub(crate) sizes: Vec<SavedSize>,
    pub(crate) hosts: Vec<Name>,
    pub(crate) saved: BTreeMap<u32, SavedVm>,
    /// They were complete in a backup that has been restored, so they may have been resumed since.
    #[serde(default)]
    pub(crate) is_outdated: bool,
}

impl Resumable {
    pub fn new(total_time: Duration, directory: std::path::PathBuf) -> Self {
        Self {
            total_time,
            directory,
            outputs: Outputs::default(),
            used: Duration::ZERO,
            from: None,
        }
    }
}

impl Checkpoint {
    pub fn size_mib(&self) -> u64 {
        self.vms.iter().map(|(_, saved)| saved.size_mib).sum()
    }

    pub fn took(&self) -> Duration {
        self.vms.iter().map(|(_, saved)| saved.took).max().unwrap_or_default()
    }

    pub fn stopped(&self) -> Option<std::time::SystemTime> {
        self.vms.iter().map(|(_, saved)| saved.stopped).max()
    }

    pub fn cores(&self) -> u32 {
        self.vms.iter().map(|(size, _)| size.cores).sum()
    }

    pub(crate) fn cores_at(&self, position: usize) -> u32 {
        self.vms
            .iter()
            .filter(|(size, _)| size.position == position)
            .map(|(size, _)| size.cores)
            .sum()
    }
}

impl Saves {
    pub(crate) fn is_complete(&self) -> bool {
        !self.sizes.is_empty() && self.saved.len() == self.sizes.len()
    }

    pub fn is_under_way(&self) -> bool {
        self.cause.is_some() && self.failure.is_none()
    }
}
