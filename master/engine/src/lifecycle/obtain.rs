//! Getting a VM for a node, from the pool or new, and what follows when one is lost.

use std::net::IpAddr;

use topcluster_model::{Obtained, Tier, VmId, VmLoss, VmSize};

use crate::cache::Shelf;
use crate::node::Step;
use crate::{
    Allocation, AllocationState, Ending, Engine, Node, Purpose, RecordKey, Vm, VmKind, VmState,
};

/// How the reason begins when a VM was killed at its job's limit.
pub const OUT_OF_MEMORY: &str = "it ran out of memory";

impl Engine {
    pub(super) fn obtain(&mut self, alloc: &mut Allocation, rank: u32, may_reuse: bool) {
        // The payload may have begun since the backup, in a VM of which we know nothing.
        if alloc.in_doubt && !alloc.demand.rerunnable {
            return self.end(alloc, Ending::Withdrawn);
        }
        let place = alloc.place(rank);
        let Some(kind) = self.kind_of_node(alloc, rank) else {
            return self.end(alloc, Ending::Fault("its image has gone from the host".into()));
        };
        // Warming is meant to add a VM, so it takes none from the pool.
        let pooled = (may_reuse && alloc.demand.purpose == Purpose::Payload)
            .then(|| self.best_vm_but(&alloc.nodes[rank as usize].unfit, alloc, place.host, &kind))
            .flatten()
            .and_then(|vm| Some((vm.id, vm.tier()?.into())));
        let state = VmState::Bound(place.node);
        let anew = alloc.demand.checkpoint().map_or(Obtained::Cold, |_| Obtained::Checkpoint);
        let (vm, obtained) = pooled.unwrap_or((VmId(self.pool.last_id + 1), anew));
        if let Some(pooled) = pooled.and(self.pool.vms.get_mut(&vm)) {
            pooled.kind = kind;
            self.set_vm_state(vm, state);
            self.touch_apps(Shelf::Vm(vm), &alloc.demand.needs.stack);
        } else {
            if rank == 0 && may_reuse {
                self.count_miss(&alloc.demand);
            }
            self.pool.last_id = vm.0;
            self.changed(RecordKey::Totals);
            self.add_vm(Vm {
                id: vm,
                host: place.host,
                kind,
                state,
                address: None,
                router: None,
                tenant: None,
                apps: Vec::new(),
                disk_mib: 0,
                last_used: self.now,
                pinned: false,
            });
        }
        let node = alloc.node_mut(rank);
        (node.vm, node.obtained) = (Some(vm), Some(obtained));
        self.order(alloc, rank, Step::Obtaining);
    }

    pub(super) fn kind_of_node(&self, alloc: &Allocation, rank: u32) -> Option<VmKind> {
        let node = alloc.nodes.get(rank as usize)?;
        let (host, needs) = (self.cluster.host(node.host), &alloc.demand.needs);
        let image = match needs.baseline {
            Some(_) => host.facts.as_ref()?.image_for(needs)?,
            None => host.image(node.image.as_ref()?)?,
        };
        let kind = self.kind_on(image, alloc, node.host, node.cores);
        let saved = alloc.demand.checkpoint().and_then(|it| it.vms.get(rank as usize));
        Some(VmKind {
            memory_mib: saved.map_or(kind.memory_mib, |(size, _)| size.memory_mib),
            ..kind
        })
    }

    pub(crate) fn with_node_of(
        &mut self,
        vm: VmId,
        change: impl FnOnce(&mut Self, &mut Allocation, u32),
    ) {
        if let Some(node) = self.pool.vms.get(&vm).and_then(Vm::node) {
            self.with(node.attempt, |engine, alloc| change(engine, alloc, node.rank));
        }
    }

    pub(crate) fn vm_ready(
        &mut self,
        alloc: &mut Allocation,
        rank: u32,
        (address, router): (IpAddr, Option<u16>),
        is_clone: bool,
    ) {
        let node = alloc.node_mut(rank);
        let vm = node.vm.and_then(|vm| self.pool.vms.get_mut(&vm));
        let (Step::Obtaining, Some(vm), Some(obtained)) = (&node.step, vm, node.obtained) else {
            return;
        };
        (node.step, node.is_clone) = (Step::Idle, is_clone);
        (vm.address, vm.router) = (Some(address), router);
        let (vm, image) = (vm.id, vm.kind.image.clone());
        let (took, is_pooled) = (self.now - node.since, node.has_pooled_vm());
        let pooled = self.vm(vm).filter(|_| is_pooled);
        let saved = pooled.and_then(|vm| self.millis_saved(vm, &alloc.demand.needs, took));
        alloc.node_mut(rank).millis_saved = saved;
        self.usage.image_mut(&image).measure(obtained, took);
        self.changed(RecordKey::Image(image));
        self.changed(RecordKey::Vm(vm));
        alloc.marks.obtained = Some(self.now);
        match obtained {
            Obtained::Checkpoint => alloc.awaited -= 1,
            _ => self.deploy_next(alloc, rank),
        }
    }

    /// Only its host knows which sockets a job has, and so whether a VM can show them.
    pub(crate) fn vm_unfit(
        &mut self,
        alloc: &mut Allocation,
        rank: u32,
        id: VmId,
        (tier, size): (Tier, VmSize),
    ) {
        let is_awaited = |node: &Node| node.is_being_obtained() && node.vm == Some(id);
        if !alloc.nodes.get(rank as usize).is_some_and(is_awaited) {
            return;
        }
        let Some(vm) = self.pool.vms.get_mut(&id) else { return };
        (vm.kind.cores, vm.kind.memory_mib) = (size.cores, size.memory_mib);
        self.set_vm_state(id, VmState::Pooled(tier));
        let node = alloc.node_mut(rank);
        (node.vm, node.step) = (None, Step::Released);
        node.unfit.push(id);
        let host = node.host;
        self.trim_pool(host);
        self.obtain(alloc, rank, true);
    }

    pub(crate) fn vm_gone(&mut self, vm: VmId, cause: &VmLoss) {
        self.with_node_of(vm, |engine, alloc, rank| engine.bound_vm_gone(alloc, rank, cause));
        self.forget_vm(vm);
    }

    fn bound_vm_gone(&mut self, alloc: &mut Allocation, rank: u32, cause: &VmLoss) {
        let node = alloc.node_mut(rank);
        let was_pooled = !node.has_new_vm();
        let may_retry =
            node.step == Step::Obtaining && (was_pooled || node.reboots < self.config.max_reboots);
        let host = self.cluster.host(node.host).name.clone();
        self.lose_node(alloc, rank);
        match cause {
            VmLoss::KeeperLeft => self.end(alloc, Ending::PlaceholderLost),
            // What was saved does not need it any more.
            _ if alloc.has_saved(rank) => self.end(alloc, Ending::PlaceholderLost),
            VmLoss::BadCheckpoint(_) => self.end(alloc, Ending::Failed(cause.to_string())),
            VmLoss::OutOfMemory => {
                let reason = format!("{OUT_OF_MEMORY}, and its VM on {host} was killed");
                self.end(alloc, Ending::Failed(reason));
            }
            _ if may_retry && matches!(alloc.state, AllocationState::Preparing) => {
                alloc.node_mut(rank).reboots += u8::from(!was_pooled);
                self.obtain(alloc, rank, false);
            }
            // Root can power its VM off or crash it, and would do so again.
            VmLoss::HeartbeatLost | VmLoss::Failed(_)
                if alloc.demand.needs.root && alloc.launched =>
            {
                self.end(alloc, Ending::Failed(format!("its VM on {host} stopped: {cause}")));
            }
            reason => {
                self.end(alloc, Ending::Fault(format!("its VM on {host} was lost: {reason}")));
            }
        }
    }
}
