//! Every VM that exists, and which hosts have an idle one of each system and application.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use topcluster_model::{NodeId, Tier, VmId};

use crate::site::HostIndex;
use crate::timers::Timer;
use crate::{Engine, HostId, HostSet, Name, RecordKey, Time};

/// What a VM must be to serve a node: the hard requirements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmKind {
    pub image: Name,
    pub os: Name,
    pub revision: Name,
    pub cores: u32,
    pub memory_mib: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vm {
    pub id: VmId,
    pub host: HostId,
    pub kind: VmKind,
    pub state: VmState,
    pub address: Option<IpAddr>,
    /// Whose payload it has run last.
    pub tenant: Option<Name>,
    pub apps: Vec<InstalledApp>,
    /// Its overlay and saved state in the pool: an estimate until its host has shelved it.
    pub disk_mib: u64,
    pub last_used: Time,
    /// Never evicted, and never expires.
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstalledApp {
    pub digest: Name,
    pub size_mib: u64,
    pub last_used: Time,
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
    with_any: HostSet,
    with_os: HostIndex,
    pub(crate) with_app: HostIndex,
}

impl Pool {
    pub(crate) fn hosts_with_os(&self, os: Option<&Name>) -> &HostSet {
        os.map_or(&self.with_any, |os| self.with_os.get(os))
    }
}

impl Engine {
    pub fn vms_on(&self, host: HostId) -> impl Iterator<Item = &Vm> + Clone {
        self.site.host(host).vms.iter().filter_map(|id| self.pool.vms.get(id))
    }

    pub(crate) fn add_vm(&mut self, vm: Vm) {
        let id = vm.id;
        self.site.host_mut(vm.host).vms.insert(id);
        self.usage.image_mut(&vm.kind.image).replicas += 1;
        for app in &vm.apps {
            self.usage.count_replica(&app.digest, 1);
        }
        let state = vm.state;
        self.pool.vms.insert(id, vm);
        self.set_vm_state(id, state);
    }

    pub(crate) fn set_vm_state(&mut self, id: VmId, state: VmState) {
        let Some(vm) = self.pool.vms.get_mut(&id) else { return };
        vm.state = state;
        match self.config.pool.expiry {
            Some(expiry) if vm.is_idle() && !vm.pinned => {
                self.timers.set(Timer::Expire(id), vm.last_used + expiry);
            }
            _ => self.timers.stop(&Timer::Expire(id)),
        }
        let (host, os, apps) = (vm.host, vm.kind.os.clone(), vm.apps.clone());
        self.reindex(host, &os, &apps);
        self.changed(RecordKey::Vm(id));
    }

    pub(crate) fn forget_vm(&mut self, id: VmId) -> Option<Vm> {
        let vm = self.pool.vms.remove(&id)?;
        self.site.host_mut(vm.host).vms.remove(&id);
        self.usage.image_mut(&vm.kind.image).replicas -= 1;
        for app in &vm.apps {
            self.usage.count_replica(&app.digest, -1);
        }
        self.timers.stop(&Timer::Expire(id));
        self.reindex(vm.host, &vm.kind.os, &vm.apps);
        self.changed(RecordKey::Vm(id));
        Some(vm)
    }

    /// Brings the indexes up to date for what one VM of this host has, or had.
    fn reindex(&mut self, host: HostId, os: &Name, apps: &[InstalledApp]) {
        let Pool { vms, with_any, with_os, with_app, .. } = &mut self.pool;
        let on_host = self.site.host(host).vms.iter().filter_map(|id| vms.get(id));
        let idle = on_host.filter(|vm| vm.is_idle());
        with_any.set(host, idle.clone().next().is_some());
        with_os.set(os, host, idle.clone().any(|vm| vm.kind.os == *os));
        for app in apps {
            with_app.set(&app.digest, host, idle.clone().any(|vm| vm.has(&app.digest)));
        }
    }

    /// Every VM, by id.
    pub fn vms(&self) -> impl Iterator<Item = &Vm> {
        self.pool.vms.iter().collect::<BTreeMap<_, _>>().into_values()
    }

    pub fn vm(&self, id: VmId) -> Option<&Vm> {
        self.pool.vms.get(&id)
    }
}
