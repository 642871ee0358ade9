//! Every VM that exists, and which hosts have an idle one of each system and application.

use std::net::IpAddr;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use topcluster_model::{Image, ImageKey, Name, NodeId, Tier, VmId, VmSize};

use super::shortfall::Misses;
use crate::hosts::{HostIndex, InstalledApp};
use crate::{HostId, HostSet, Time};

/// What a VM must be to serve a node. Only its size can change, and only if its image allows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmKind {
    pub image: Name,
    pub os: Name,
    pub revision: Name,
    pub cores: u32,
    pub memory_mib: u64,
    /// What the VM runs on the kernel of `image`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_image: Option<ImageKey>,
    /// Such a VM serves one job, and so none in the pool is of this kind.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub root: bool,
    /// A resumable job's, whose VM also has a router in the place of the bridge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hardware: Option<topcluster_model::Hardware>,
}

impl VmKind {
    pub fn size(&self) -> VmSize {
        VmSize { cores: self.cores, memory_mib: self.memory_mib }
    }

    /// The most that its memory takes on disk. A wiped guest gives up nearly all that was added to it.
    pub fn saved_mib(&self, images: &[Image]) -> u64 {
        let is_resizable = images.iter().any(|it| it.name == self.image && it.is_resizable);
        self.memory_mib.min(if is_resizable { 1024 + self.memory_mib / 16 } else { u64::MAX })
    }

    pub(crate) fn differs_only_in_size(&self, other: &Self) -> bool {
        let Self { image, os, revision, cores: _, memory_mib: _, own_image, root, hardware } = self;
        (image, os, revision) == (&other.image, &other.os, &other.revision)
            && (own_image, root, hardware) == (&other.own_image, &other.root, &other.hardware)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vm {
    pub id: VmId,
    pub host: HostId,
    pub kind: VmKind,
    pub state: VmState,
    pub address: Option<IpAddr>,
    /// The port of its router on its host, if `address` is private to its job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub router: Option<u16>,
    /// The owner of the last payload that ran in the VM.
    pub tenant: Option<Name>,
    pub apps: Vec<InstalledApp>,
    /// Its overlay and saved state in the pool: an estimate until its host has shelved it.
    pub disk_mib: u64,
    pub last_used: Time,
    /// A pinned VM is never evicted, and never expires.
    pub pinned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VmState {
    Bound(NodeId),
    /// Still bound, and on its way into this tier.
    Leaving(NodeId, Tier),
    Pooled(Tier),
}

impl Vm {
    pub fn node(&self) -> Option<NodeId> {
        match self.state {
            VmState::Bound(node) | VmState::Leaving(node, _) => Some(node),
            VmState::Pooled(_) => None,
        }
    }

    /// The tier whose budget it counts against.
    pub fn tier(&self) -> Option<Tier> {
        match self.state {
            VmState::Leaving(_, tier) | VmState::Pooled(tier) => Some(tier),
            VmState::Bound(_) => None,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.node().is_none()
    }

    /// One that has run a payload serves only that owner, unless its image is shared.
    pub(crate) fn is_open_to(&self, owner: &Name, is_shared: bool) -> bool {
        is_shared || self.tenant.as_ref().is_none_or(|tenant| tenant == owner)
    }

    pub(crate) fn apps_mib(&self) -> u64 {
        self.apps.iter().fold(0, |sum, app| sum.saturating_add(app.size_mib))
    }

    pub(crate) fn has(&self, digest: &Name) -> bool {
        self.apps.iter().any(|app| app.digest == *digest)
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    pub(crate) vms: FxHashMap<VmId, Vm>,
    pub(crate) last_id: u64,
    pub(super) misses: Misses,
    pub(super) with_any: HostSet,
    pub(super) with_os: HostIndex,
    pub(crate) with_app: HostIndex,
}

impl Pool {
    pub(crate) fn hosts_with_os(&self, os: Option<&Name>) -> &HostSet {
        os.map_or(&self.with_any, |os| self.with_os.get(os))
    }
}
