//! `vm.json`: what a restarted agent needs to take a VM over.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use topcluster_model::{SaveCause, SaveReport, VmId};
use topcluster_protocol::guest::Account;
use topcluster_protocol::host::VmOrder;
use topcluster_relay::JobCgroups;

use super::layout::Layout;
use crate::file_server::FileServer;
use crate::process::Process;
use crate::router::Router;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) format: u32,
    /// Only a saved VM's files are synced, so any other is valid only until the host reboots.
    pub(super) boot_id: String,
    pub(super) id: VmId,
    pub(super) name: String,
    pub(super) uuid: String,
    /// Of its latest job. Absent in a VM that serves a job from before an upgrade.
    #[serde(default)]
    pub(super) layout: Option<Layout>,
    /// The least that its image boots with, if memory can be added to it.
    #[serde(default)]
    pub(super) least_mib: Option<u64>,
    /// What each cell may have now, beyond its base.
    #[serde(default)]
    pub(super) added_mib: Vec<u64>,
    /// It is being given its size or image, or is giving them up. The next agent could not go on from there.
    #[serde(default)]
    pub(super) is_changing: bool,
    /// Whether it was cloned for its present job.
    #[serde(default)]
    pub(super) is_clone: bool,
    /// On the bridge. A VM that has none gets a router for each job.
    pub(super) address: Option<Ipv4Addr>,
    pub(super) phase: Phase,
    #[serde(default)]
    pub(super) confinement: Confinement,
    /// The read-only disks on which it rests.
    #[serde(default)]
    pub(super) images: Vec<PathBuf>,
    #[serde(default)]
    pub(super) saves: Saves,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    Bound(Box<Tenancy>),
    Paused,
    Saved,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Tenancy {
    pub(super) order: VmOrder,
    pub(super) owner: Account,
}

impl Record {
    pub(super) const FORMAT: u32 = 1;

    /// The VM whose MAC address the guest has.
    pub(super) fn booted_as(&self) -> VmId {
        let Phase::Bound(tenancy) = &self.phase else { return self.id };
        tenancy.order.origin().map_or(self.id, |origin| origin.vm.booted_as)
    }
}

/// How far a resumable job's VM is with being saved. The `saving` module shows the stages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Saves {
    /// Absent until the master has sent a plan, before which there is nothing worth saving.
    pub(super) round: Option<u32>,
    pub(super) due: Option<SystemTime>,
    /// The scheduler is about to end the allocation, so every round is due at once.
    pub(super) alarm: Option<SaveCause>,
    pub(super) stage: Stage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    Loading,
    Loaded,
    #[default]
    Open,
    Saving,
    Tried(Box<SaveReport>),
}

impl Saves {
    /// Whether the guest is paused, and its memory is the same as a checkpoint's.
    pub(super) fn is_still(&self) -> bool {
        match &self.stage {
            Stage::Tried(report) => report.outcome.is_ok(),
            stage => *stage == Stage::Loaded,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Confinement {
    pub(super) qemu: Option<Process>,
    pub(super) earlier_cpu_seconds: f64,
    pub(super) keeper: Option<Process>,
    #[serde(default)]
    pub(super) cgroups: JobCgroups,
    pub(super) is_suspended: bool,
    pub(super) file_server: Option<FileServer>,
    pub(super) router: Option<Router>,
    /// The job's nodes, and the scheduler's servers if the guest has joined it.
    pub(super) peers: BTreeSet<Ipv4Addr>,
}
