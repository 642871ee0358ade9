//! Getting a VM for a node, from the pool or new, and what follows when one is lost.

use std::net::IpAddr;

use topcluster_model::VmId;

use crate::cache::Shelf;
use crate::job::Step;
use crate::{Ending, Engine, Job, Obtained, Phase, Purpose, RecordKey, Vm, VmLoss, VmState};

impl Engine {
    pub(super) fn obtain(&mut self, job: &mut Job, rank: u32, may_reuse: bool) {
        let place = job.attempt.place(rank);
        let cores = job.attempt.node_mut(rank).cores;
        let Some(kind) = self.vm_kind(job, place.host, cores) else {
            return self.end(job, Ending::Fault("its image has gone from the host".into()));
        };
        // Warming is meant to add a VM.
        let pooled = (may_reuse && job.demand.purpose == Purpose::Payload)
            .then(|| self.best_vm(job, place.host, &kind))
            .flatten()
            .and_then(|vm| Some((vm.id, vm.tier()?.into())));
        let state = VmState::Bound(place.node);
        let (vm, obtained) = pooled.unwrap_or((VmId(self.pool.last_id + 1), Obtained::Cold));
        if pooled.is_some() {
            self.set_vm_state(vm, state);
            self.touch_apps(Shelf::Vm(vm), &job.demand.needs.stack);
        } else {
            self.pool.last_id = vm.0;
            self.changed(RecordKey::Totals);
            self.add_vm(Vm {
                id: vm,
                host: place.host,
                kind,
                state,
                address: None,
                tenant: None,
                apps: Vec::new(),
                disk_mib: 0,
                last_used: self.now,
                pinned: false,
            });
        }
        let node = job.attempt.node_mut(rank);
        (node.vm, node.obtained) = (Some(vm), Some(obtained));
        self.order(job, rank, Step::Obtaining);
    }

    pub(crate) fn with_node_of(&mut self, vm: VmId, change: impl FnOnce(&mut Self, &mut Job, u32)) {
        if let Some(node) = self.pool.vms.get(&vm).and_then(Vm::node) {
            self.with_attempt(node.attempt, |engine, job| change(engine, job, node.rank));
        }
    }

    pub(crate) fn vm_ready(&mut self, job: &mut Job, rank: u32, address: Option<IpAddr>) {
        let node = job.attempt.node_mut(rank);
        let vm = node.vm.and_then(|vm| self.pool.vms.get_mut(&vm));
        let (Step::Obtaining, Some(vm), Some(obtained)) = (&node.step, vm, node.obtained) else {
            return;
        };
        node.step = Step::Idle;
        vm.address = address;
        let (vm, image) = (vm.id, vm.kind.image.clone());
        self.usage.image_mut(&image).measure(obtained, self.now - node.since);
        self.changed(RecordKey::Image(image));
        self.changed(RecordKey::Vm(vm));
        job.attempt.marks.obtained = Some(self.now);
        self.deploy_next(job, rank);
    }

    pub(crate) fn vm_gone(&mut self, vm: VmId, cause: VmLoss) {
        self.with_node_of(vm, |engine, job, rank| engine.bound_vm_gone(job, rank, cause));
        self.forget_vm(vm);
    }

    fn bound_vm_gone(&mut self, job: &mut Job, rank: u32, cause: VmLoss) {
        let node = job.attempt.node_mut(rank);
        let was_pooled = node.obtained != Some(Obtained::Cold);
        let may_retry =
            node.step == Step::Obtaining && (was_pooled || node.reboots < self.config.max_reboots);
        let host = self.site.host(node.host).name.clone();
        self.lose_node(job, rank);
        match cause {
            VmLoss::KeeperLeft => self.end(job, Ending::HoldLost),
            VmLoss::OutOfMemory => {
                let reason = format!("it ran out of memory, and its VM on {host} was killed");
                self.end(job, Ending::Failed(reason));
            }
            VmLoss::Other(_) if may_retry && job.attempt.phase == Phase::Preparing => {
                job.attempt.node_mut(rank).reboots += u8::from(!was_pooled);
                self.obtain(job, rank, false);
            }
            VmLoss::Other(reason) => {
                self.end(job, Ending::Fault(format!("its VM on {host} was lost: {reason}")));
            }
        }
    }
}
