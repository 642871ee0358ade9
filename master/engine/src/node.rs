//! One of an allocation's nodes: a host's bare metal, or a VM.

use serde::{Deserialize, Serialize};
use topcluster_model::{InstallMethod, Name, NodeId, NodeKind, Obtained, VmId, VmUsage};

use crate::{HostId, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub host: HostId,
    pub cores: u32,
    pub placement: Placement,
    pub vm: Option<VmId>,
    pub image: Option<Name>,
    pub obtained: Option<Obtained>,
    /// Its new VM was made from a clean state instead of being booted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_clone: bool,
    /// How much sooner it was ready because its VM came from the pool. It may have been later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub millis_saved: Option<i64>,
    /// The labels of the applications that the node lacked.
    pub installed: Vec<(Name, InstallMethod)>,
    pub usage: Option<VmUsage>,
    pub(crate) step: Step,
    /// When the step began.
    pub(crate) since: Time,
    pub(crate) reboots: u8,
    /// The pooled VMs that its host has found unfit for it.
    #[serde(skip)]
    pub(crate) unfit: Vec<VmId>,
}

/// Why a node is physical or virtual.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    HostQualifies,
    VirtualDemanded,
    HostRunsOtherOs,
    /// The host lacks the application, and cannot install it.
    HostLacksApp,
    /// The host qualifies, but could not reach the job's VMs, which are on no bridge.
    PrivateNetwork,
}

/// What a node was last told, or is waiting for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    /// Its host finds out which digest the job's own image has.
    Resolving,
    /// Its host gets the job's own image, from this other host if one is named.
    Fetching(Option<HostId>),
    Obtaining,
    /// Another node is building, fetching or removing what this one needs next.
    Blocked,
    Installing(Box<InstallOrder>),
    Idle,
    Joining,
    Launched,
    /// The allocation is being lost, and the node's VM may yet be saved.
    Saving,
    Finishing,
    Shelving,
    Destroying,
    Released,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstallOrder {
    /// The application's position in the demand's stack.
    pub index: usize,
    pub method: InstallMethod,
    pub build: BuildKey,
    /// The digests of the applications to remove first.
    pub evict: Vec<Name>,
}

/// Nodes with the same key can use each other's build.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BuildKey {
    pub digest: Name,
    /// A host's operating system, or an image's name.
    pub system: Name,
    /// The image's; absent for a host.
    pub revision: Option<Name>,
    pub microarchitecture: Name,
}

/// A node, with the host and the VM through which orders reach it.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub node: NodeId,
    pub host: HostId,
    pub vm: Option<VmId>,
}

impl Node {
    pub fn kind(&self) -> NodeKind {
        if self.image.is_some() { NodeKind::Virtual } else { NodeKind::Physical }
    }

    pub fn is_being_obtained(&self) -> bool {
        self.step == Step::Obtaining
    }

    /// Whether its VM was made for it, and did not come from the pool.
    pub(crate) fn has_new_vm(&self) -> bool {
        matches!(self.obtained, Some(Obtained::Cold | Obtained::Checkpoint))
    }

    pub fn has_pooled_vm(&self) -> bool {
        matches!(self.obtained, Some(Obtained::Paused | Obtained::Saved))
    }

    pub fn lacks_its_image(&self) -> bool {
        self.image.is_some() && self.vm.is_none()
    }

    pub fn installing(&self) -> Option<&InstallOrder> {
        match &self.step {
            Step::Installing(order) => Some(order),
            _ => None,
        }
    }
}
