//! What a resumable job's VMs are made of, and what is known of them once they are saved.

use std::ffi::OsString;
use std::num::ParseIntError;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::ids::{Name, NodeId, VmId};

/// These apply to one job, and not to those that it submits.
pub const RESUMABLE_VARIABLE: &str = "TOPCLUSTER_RESUMABLE";
pub const TOTAL_TIME_VARIABLE: &str = "TOPCLUSTER_TOTAL_TIME";

/// A CPU model, with a machine type for each chipset that an image may need.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hardware<T = Name> {
    /// `ACCELERATOR/VENDOR/MODEL`. A guest sees its host's vendor, whatever the model.
    pub cpu: T,
    pub pc: T,
    pub q35: T,
}

/// All that a host can run, the best first.
pub type HardwareOffer = Hardware<Vec<Name>>;

impl HardwareOffer {
    pub fn has(&self, Hardware { cpu, pc, q35 }: &Hardware) -> bool {
        self.cpu.contains(cpu) && self.pc.contains(pc) && self.q35.contains(q35)
    }
}

/// The files to which the scheduler leads a script's output, and which it may empty at a new start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outputs {
    pub files: Vec<OsString>,
    /// Tells the scheduler's notices about this job from any that the job quotes.
    pub scheduler_job: String,
}

/// One build of one of the site's images.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BaseImage {
    pub name: Name,
    pub build: Name,
}

impl BaseImage {
    /// A host adds its platform to a manifest's revision, after a plus sign.
    pub fn new(name: &str, revision: &str) -> Self {
        Self { name: name.into(), build: revision.split('+').next().unwrap_or_default().into() }
    }
}

/// What a host must have to run a resumable job's VMs, now and after any checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Baseline {
    pub hardware: Hardware,
    pub image: BaseImage,
}

/// One try at saving all of a job's VMs. A later one is greater.
#[derive(
    Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[display("{attempt}.{round}")]
pub struct SaveId {
    pub attempt: u32,
    pub round: u32,
}

impl FromStr for SaveId {
    type Err = ParseIntError;

    fn from_str(name: &str) -> Result<Self, ParseIntError> {
        let (attempt, round) = name.split_once('.').unwrap_or_default();
        Ok(Self { attempt: attempt.parse()?, round: round.parse()? })
    }
}

impl SaveId {
    /// The names of one VM's files are this, with an extension.
    pub fn stem(self, directory: &Path, rank: u32) -> PathBuf {
        directory.join(self.to_string()).join(rank.to_string())
    }
}

#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SaveCause {
    #[default]
    #[display("its allocation's time was up")]
    TimeLimit,
    #[display("the scheduler pre-empted it")]
    Preemption,
    #[display("the scheduler took its allocation away")]
    Requeue,
    #[display("one of its hosts was drained")]
    Drain,
    #[display("that was asked for")]
    Request,
}

/// When a host saves a VM, unless the scheduler makes it do so sooner. A VM that was saved in an
/// earlier round runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavePlan {
    pub round: u32,
    pub after: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SaveReport {
    pub node: NodeId,
    pub round: u32,
    /// Absent if the host followed its plan.
    pub cause: Option<SaveCause>,
    /// After a failure the VM runs on, and is not saved again in this round.
    pub outcome: Result<SavedVm, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedVm {
    /// Seals the VM's file. The owner never gets it, and so can neither read nor forge that.
    pub key: String,
    /// The digest of what the file server saved, if the guest has shared directories.
    pub files: Option<String>,
    /// The VM that booted, whose name and MAC address the guest keeps.
    pub booted_as: VmId,
    pub size_mib: u64,
    pub took: Duration,
    /// Nothing that the guest has written is later than this.
    pub stopped: SystemTime,
}

/// What `--resumable` asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resumability {
    /// The most that the job may run over all of its allocations.
    pub total_time: Option<Duration>,
}

#[derive(Debug, thiserror::Error)]
#[error("--total-time limits a job over all of its allocations, so it needs --resumable")]
pub struct NotResumable;

impl Resumability {
    pub fn of(
        is_resumable: bool,
        total_time: Option<Duration>,
    ) -> Result<Option<Self>, NotResumable> {
        match (is_resumable, total_time) {
            (false, Some(_)) => Err(NotResumable),
            _ => Ok(is_resumable.then_some(Self { total_time })),
        }
    }
}
