//! The applications in a VM or under a host's site prefix, and which make room for a new one.

use topcluster_model::{Name, VmId};

use crate::hosts::InstalledApp;
use crate::{App, CachePolicy, Engine, HostId, RecordKey};

/// Where applications are installed.
#[derive(Clone, Copy)]
pub(crate) enum Shelf {
    Host(HostId),
    Vm(VmId),
}

impl Shelf {
    pub(crate) fn of(host: HostId, vm: Option<VmId>) -> Self {
        vm.map_or(Self::Host(host), Self::Vm)
    }
}

impl Engine {
    pub(crate) fn apps_on(&self, shelf: Shelf) -> &[InstalledApp] {
        match shelf {
            Shelf::Host(host) => &self.cluster.host(host).installed,
            Shelf::Vm(vm) => self.pool.vms.get(&vm).map_or(&[], |vm| &vm.apps),
        }
    }

    fn apps_on_mut(&mut self, shelf: Shelf) -> Option<&mut Vec<InstalledApp>> {
        match shelf {
            Shelf::Host(host) => {
                self.changed(RecordKey::Host(host));
                Some(&mut self.cluster.host_mut(host).installed)
            }
            Shelf::Vm(vm) => {
                self.changed(RecordKey::Vm(vm));
                self.pool.vms.get_mut(&vm).map(|vm| &mut vm.apps)
            }
        }
    }

    pub(crate) fn add_app(&mut self, shelf: Shelf, digest: &Name, size_mib: u64) {
        self.remove_app(shelf, digest);
        let copy = InstalledApp { digest: digest.clone(), size_mib, last_used: self.now };
        if let Some(apps) = self.apps_on_mut(shelf) {
            apps.push(copy);
            self.count_copy(shelf, digest, true);
        }
    }

    pub(crate) fn remove_app(&mut self, shelf: Shelf, digest: &Name) {
        let position = self.apps_on(shelf).iter().position(|copy| copy.digest == *digest);
        if let Some((position, apps)) = position.zip(self.apps_on_mut(shelf)) {
            apps.remove(position);
            self.count_copy(shelf, digest, false);
        }
    }

    /// The applications of a VM enter the pool's index only when the VM is shelved.
    fn count_copy(&mut self, shelf: Shelf, digest: &Name, added: bool) {
        self.usage.count_replica(digest, if added { 1 } else { -1 });
        if let Shelf::Host(host) = shelf {
            self.cluster.with_app.set(digest, host, added);
        }
    }

    pub(crate) fn touch_apps(&mut self, shelf: Shelf, stack: &[App]) {
        let now = self.now;
        if !stack.is_empty()
            && let Some(apps) = self.apps_on_mut(shelf)
        {
            let used = |copy: &&mut InstalledApp| stack.iter().any(|app| app.digest == copy.digest);
            apps.iter_mut().filter(used).for_each(|copy| copy.last_used = now);
        }
    }

    /// Forgets applications until `incoming` fits, and returns their digests. An application stays
    /// if it is in use or a kept one requires it, even if the shelf then runs over.
    pub(crate) fn make_room(&mut self, shelf: Shelf, incoming: &App, stack: &[App]) -> Vec<Name> {
        let room = match shelf {
            Shelf::Host(_) => self.config.room_on_host,
            Shelf::Vm(_) => self.config.room_in_vm,
        };
        let incoming_mib = self.usage.app_mut(incoming).size_mib;
        let mut kept: Vec<_> = self.apps_on(shelf).iter().collect();
        let has_room = |apps: &[&InstalledApp]| {
            let used_mib =
                apps.iter().fold(incoming_mib, |sum, app| sum.saturating_add(app.size_mib));
            apps.len() < room.apps && used_mib <= room.mib
        };
        let mut evicted = Vec::new();
        while !has_room(&kept)
            && let Some(position) = self.least_valuable(shelf, &kept, stack)
        {
            evicted.push(kept.remove(position));
        }
        if self.config.policy == CachePolicy::Adaptive {
            // A large application that went last may have left room for small ones before it.
            for position in (0..evicted.len().saturating_sub(1)).rev() {
                let requires = self.requirements(evicted[position]);
                let is_whole = evicted.iter().all(|gone| !requires.contains(&gone.digest));
                kept.push(evicted[position]);
                if is_whole && has_room(&kept) {
                    evicted.remove(position);
                } else {
                    kept.pop();
                }
            }
        }
        let evicted: Vec<_> = evicted.into_iter().map(|copy| copy.digest.clone()).collect();
        evicted.iter().for_each(|digest| self.remove_app(shelf, digest));
        evicted
    }

    fn requirements(&self, copy: &InstalledApp) -> &[Name] {
        self.usage.apps.get(&copy.digest).map_or(&[], |app| &app.requires)
    }

    /// Gives the position among `apps` of the next application to evict.
    fn least_valuable(&self, shelf: Shelf, apps: &[&InstalledApp], stack: &[App]) -> Option<usize> {
        let mut needed: Vec<_> = apps.iter().flat_map(|copy| self.requirements(copy)).collect();
        needed.extend(stack.iter().map(|app| &app.digest));
        if let Shelf::Host(host) = shelf {
            let others = self.cluster.host(host).allocations().filter_map(|id| self.allocation(id));
            needed
                .extend(others.flat_map(|alloc| &alloc.demand.needs.stack).map(|app| &app.digest));
        }
        let spare = apps.iter().enumerate().filter(|(_, copy)| !needed.contains(&&copy.digest));
        let scored = spare.map(|(at, copy)| (self.app_value(copy).score, copy.last_used, at));
        let least = scored.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        least.map(|(.., position)| position)
    }
}
