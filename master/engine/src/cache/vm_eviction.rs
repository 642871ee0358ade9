//! Keeps each host's pool within its budgets.

use topcluster_model::{NodeId, Tier, VmId};

use crate::{Engine, HostId, HostOrder, Vm, VmState};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotPooled {
    #[error("there is no such VM")]
    Unknown,
    #[error("it is serving job {}", .0.attempt.job)]
    InUse(NodeId),
}

/// A VM as the budgets see it.
struct Entry {
    id: VmId,
    /// The VM is idle or is the newcomer. A VM on its way into a tier cannot be redirected.
    movable: bool,
    pinned: bool,
    tier: Tier,
    memory_mib: u64,
    saved_mib: u64,
    disk_mib: u64,
}

impl Engine {
    /// Makes room for a VM whose job is done, and gives its tier unless it is not worth keeping.
    pub(crate) fn admit_to_pool(&mut self, id: VmId) -> Option<Tier> {
        let vm = self.pool.vms.get(&id).filter(|vm| self.is_current(vm) && !vm.kind.root)?;
        self.fit_budgets(vm.host, Some(id))
    }

    pub(crate) fn trim_pool(&mut self, host: HostId) {
        let outdated = self.vms_on(host).filter(|vm| vm.is_idle() && !self.is_current(vm));
        for id in outdated.map(|vm| vm.id).collect::<Vec<_>>() {
            self.discard_vm(id);
        }
        self.fit_budgets(host, None);
    }

    /// A host whose hypervisor is down lists no images, which says nothing about their revisions.
    fn is_current(&self, vm: &Vm) -> bool {
        let host = self.cluster.host(vm.host);
        !host.has_hypervisor()
            || host.image(&vm.kind.image).is_some_and(|image| image.revision == vm.kind.revision)
    }

    /// Hands out the budgets from the most valuable VM down, and moves or destroys the idle VMs
    /// that get less than they have. Returns what the newcomer gets.
    fn fit_budgets(&mut self, host: HostId, newcomer: Option<VmId>) -> Option<Tier> {
        let budget = self.config.pool;
        let (mut count, mut memory_mib, mut disk_mib) = (0, 0_u64, 0_u64);
        let mut newcomers_tier = None;
        for entry in self.most_valuable_first(host, newcomer) {
            let memory_if_paused = memory_mib.saturating_add(entry.memory_mib);
            let stays_paused = entry.tier == Tier::Paused
                && (!entry.movable || memory_if_paused <= budget.paused_memory_mib);
            let tier = if stays_paused { Tier::Paused } else { Tier::Saved };
            let state_mib = if tier == entry.tier { 0 } else { entry.saved_mib };
            let needs_mib = entry.disk_mib.saturating_add(state_mib);
            let disk_if_kept = disk_mib.saturating_add(needs_mib);
            let fits = count < budget.max_vms && disk_if_kept <= budget.disk_mib;
            let is_newcomer = Some(entry.id) == newcomer;
            if !fits && entry.movable && !entry.pinned {
                if !is_newcomer {
                    self.discard_vm(entry.id);
                }
                continue;
            }
            count += 1;
            disk_mib = disk_if_kept;
            if stays_paused {
                memory_mib = memory_if_paused;
            }
            if let Some(vm) = self.pool.vms.get_mut(&entry.id) {
                vm.disk_mib = needs_mib;
            }
            if is_newcomer {
                newcomers_tier = Some(tier);
            } else if tier != entry.tier {
                self.set_vm_state(entry.id, VmState::Pooled(tier));
                self.send(host, HostOrder::Shelve { vm: entry.id, tier });
            }
        }
        newcomers_tier
    }

    fn most_valuable_first(&self, host: HostId, newcomer: Option<VmId>) -> Vec<Entry> {
        let images = self.cluster.host(host).facts.as_ref().map_or(&[][..], |facts| &facts.images);
        let entry = |vm: &Vm| {
            let is_newcomer = Some(vm.id) == newcomer;
            let entry = Entry {
                id: vm.id,
                movable: is_newcomer || vm.is_idle(),
                pinned: vm.pinned,
                tier: if is_newcomer { Tier::Paused } else { vm.tier()? },
                memory_mib: vm.kind.memory_mib,
                saved_mib: vm.kind.saved_mib(images),
                // The host reports the true size once the VM is shelved.
                disk_mib: if is_newcomer { vm.apps_mib() } else { vm.disk_mib },
            };
            Some((entry, self.vm_value(vm).score, vm.last_used))
        };
        let mut entries: Vec<_> = self.vms_on(host).filter_map(entry).collect();
        entries.sort_by(|(a, a_score, a_used), (b, b_score, b_used)| {
            (a.movable, !a.pinned)
                .cmp(&(b.movable, !b.pinned))
                .then(b_score.total_cmp(a_score))
                .then(b_used.cmp(a_used))
        });
        entries.into_iter().map(|(entry, ..)| entry).collect()
    }

    /// Should the host miss the order, it lists the VM when it returns and is told again.
    pub(crate) fn discard_vm(&mut self, id: VmId) {
        if let Some(vm) = self.forget_vm(id) {
            self.send(vm.host, HostOrder::Destroy(id));
        }
    }

    pub fn evict(&mut self, id: VmId) -> Result<(), NotPooled> {
        if let Some(node) = self.pool.vms.get(&id).ok_or(NotPooled::Unknown)?.node() {
            return Err(NotPooled::InUse(node));
        }
        self.discard_vm(id);
        Ok(())
    }

    pub fn pin(&mut self, id: VmId, pinned: bool) -> Result<(), NotPooled> {
        let vm = self.pool.vms.get_mut(&id).ok_or(NotPooled::Unknown)?;
        vm.pinned = pinned;
        let (host, state) = (vm.host, vm.state);
        self.set_vm_state(id, state);
        self.trim_pool(host);
        Ok(())
    }
}
