//! The applications in a VM or under a host's site prefix, and which make room for a new one.

use topcluster_model::VmId;

use crate::{App, Engine, HostId, InstalledApp, Name, RecordKey};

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
            Shelf::Host(host) => &self.site.host(host).installed,
            Shelf::Vm(vm) => self.pool.vms.get(&vm).map_or(&[], |vm| &vm.apps),
        }
    }

    fn apps_on_mut(&mut self, shelf: Shelf) -> Option<&mut Vec<InstalledApp>> {
        match shelf {
            Shelf::Host(host) => {
                self.changed(RecordKey::Host(host));
                Some(&mut self.site.host_mut(host).installed)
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

    /// A bound VM is in no index; it is entered when it is shelved.
    fn count_copy(&mut self, shelf: Shelf, digest: &Name, added: bool) {
        self.usage.count_replica(digest, if added { 1 } else { -1 });
        if let Shelf::Host(host) = shelf {
            self.site.with_app.set(digest, host, added);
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

    /// Takes applications off the books until `incoming` fits, and returns their digests. What
    /// is in use or required by something kept stays, even if the shelf then runs over.
    pub(crate) fn make_room(&mut self, shelf: Shelf, incoming: &App, stack: &[App]) -> Vec<Name> {
        let room = match shelf {
            Shelf::Host(_) => self.config.room_on_host,
            Shelf::Vm(_) => self.config.room_in_vm,
        };
        let incoming_mib = self.usage.app_mut(incoming).size_mib;
        let mut evicted = Vec::new();
        loop {
            let apps = self.apps_on(shelf);
            let used_mib =
                apps.iter().fold(incoming_mib, |sum, app| sum.saturating_add(app.size_mib));
            if apps.len() < room.apps && used_mib <= room.mib {
                return evicted;
            }
            let Some(digest) = self.least_valuable(shelf, stack) else { return evicted };
            self.remove_app(shelf, &digest);
            evicted.push(digest);
        }
    }

    fn least_valuable(&self, shelf: Shelf, stack: &[App]) -> Option<Name> {
        let apps = self.apps_on(shelf);
        let kept = apps.iter().filter_map(|copy| self.usage.apps.get(&copy.digest));
        let mut needed: Vec<&Name> = kept.flat_map(|app| &app.requires).collect();
        needed.extend(stack.iter().map(|app| &app.digest));
        if let Shelf::Host(host) = shelf {
            let others = self.site.host(host).jobs().filter_map(|job| self.jobs.get(&job));
            needed.extend(others.flat_map(|job| &job.demand.needs.stack).map(|app| &app.digest));
        }
        let spare = apps.iter().filter(|copy| !needed.contains(&&copy.digest));
        let scored = spare.map(|copy| (self.app_value(copy).score, copy));
        let least = scored.min_by(|(a_score, a), (b_score, b)| {
            a_score.total_cmp(b_score).then(a.last_used.cmp(&b.last_used))
        });
        least.map(|(_, copy)| copy.digest.clone())
    }
}
