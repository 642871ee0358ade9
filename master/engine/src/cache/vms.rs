//! Adding, changing and forgetting VMs, with the indexes and timers that follow them.

use std::collections::BTreeMap;

use topcluster_model::{Name, VmId};

use super::Pool;
use crate::hosts::InstalledApp;
use crate::timer::Timer;
use crate::{Engine, HostId, RecordKey, Vm, VmState};

impl Engine {
    pub fn vms_on(&self, host: HostId) -> impl Iterator<Item = &Vm> + Clone {
        self.cluster.host(host).vms.iter().filter_map(|id| self.pool.vms.get(id))
    }

    pub(crate) fn add_vm(&mut self, vm: Vm) {
        let id = vm.id;
        self.cluster.host_mut(vm.host).vms.insert(id);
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
        self.cluster.host_mut(vm.host).vms.remove(&id);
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
        let on_host = self.cluster.host(host).vms.iter().filter_map(|id| vms.get(id));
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
