//! Tracks which VM runs on which keeper's cores.

use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::oneshot;
use topcluster_model::{NodeId, Tier, VmId, VmLoss};
use topcluster_protocol::host::{HostToMaster, VmOrder};
use topcluster_protocol::node::{AgentToWorker, Call, NodeOrder, NodeReport};

use super::records::{Drive, State, Vm, forget_oldest};
use crate::events::{KeeperKey, VmEvent, has_room_for_reply};
use crate::machines::{self, VmCommand, VmState};

impl State {
    pub(crate) fn run_vms(&mut self, drive: Drive, survivors: Vec<(VmId, VmState)>) {
        self.drive = Some(drive);
        for (id, state) in survivors {
            let Some(mut vm) = self.start_driver(id) else { continue };
            match state {
                VmState::Pooled(tier) => vm.tier = Some(tier),
                VmState::Bound { node, owner } => {
                    let key = KeeperKey { attempt: node.attempt, user: owner };
                    self.awaited.insert(key.clone());
                    (vm.tenancy, vm.is_launched) = (Some((node, key)), true);
                }
            }
            self.vms.insert(id, vm);
        }
    }

    fn start_driver(&mut self, id: VmId) -> Option<Vm> {
        let drive = self.drive.as_mut()?;
        let (handle, port) = machines::connect(id, self.events.another());
        drive(id, port);
        Some(Vm { handle: Some(handle), tenancy: None, tier: None, is_launched: false })
    }

    pub(super) fn vms_of(&self, key: &KeeperKey) -> impl Iterator<Item = VmId> {
        let is_kept = move |vm: &Vm| vm.tenancy.as_ref().is_some_and(|(_, keeper)| keeper == key);
        self.vms.iter().filter(move |(_, vm)| is_kept(vm)).map(|(id, _)| *id)
    }

    pub(super) fn obtain(&mut self, order: VmOrder) {
        let (id, node) = (order.vm, order.node);
        if self.vms.get(&id).and_then(Vm::node).is_some_and(|tenant| tenant != node) {
            return tracing::warn!("VM {id} serves another node, and is not given to {node}");
        }
        if let Err(stale) = self.admit(node.attempt) {
            return self.destroy(id, VmLoss::Failed(stale.to_string()));
        }
        let key = KeeperKey { attempt: node.attempt, user: order.owner.clone() };
        let Some(kept) = self.keepers.get(&key).filter(|kept| kept.is_connected()) else {
            return self.destroy(id, VmLoss::KeeperLeft);
        };
        let keeper = kept.arrival.pid;
        let is_new = !self.vms.contains_key(&id) && !self.ended_vms.contains_key(&id);
        if is_new && order.create.is_some() {
            let Some(vm) = self.start_driver(id) else {
                return self.destroy(id, VmLoss::Failed("this host runs no VMs".into()));
            };
            self.vms.insert(id, vm);
        }
        if let Some(vm) = self.vms.get_mut(&id) {
            vm.tenancy = Some((node, key.clone()));
            vm.tier = None;
        }
        if order.resumable.is_some() {
            self.order_keeper(&key, AgentToWorker::Resumable);
        }
        self.command(id, VmCommand::Obtain { order: Box::new(order), keeper });
        self.order_keeper(&key, AgentToWorker::Hosting);
    }

    pub(super) fn shelve(&mut self, id: VmId, tier: Tier) {
        if let Some(vm) = self.vms.get_mut(&id) {
            vm.tier = vm.tier.filter(|current| *current == tier);
        }
        self.job_left(id);
        self.command(id, VmCommand::Shelve(tier));
    }

    pub(super) fn order_guest(&mut self, node: NodeId, id: VmId, mut order: NodeOrder) {
        if let (NodeOrder::Launch(launch), Some(vm)) = (&mut order, self.vms.get_mut(&id)) {
            let kept = vm.tenancy.as_ref().and_then(|(_, key)| self.keepers.get(key));
            launch.allocation = kept.map(|kept| kept.arrival.allocation.clone());
            vm.is_launched = true;
        }
        let vm = self.vms.get(&id).filter(|vm| vm.node() == Some(node));
        match (vm.and_then(|vm| vm.handle.as_ref()), &order) {
            (None, NodeOrder::Finish) => self.report(node, NodeReport::Finished),
            (None, _) => {}
            (Some(handle), NodeOrder::Reply { .. }) if !has_room_for_reply(&handle.commands) => {}
            (Some(_), _) => self.command(id, VmCommand::Order(order)),
        }
    }

    fn job_left(&mut self, id: VmId) {
        let Some(vm) = self.vms.get_mut(&id) else { return };
        vm.is_launched = false;
        if let Some((_, key)) = vm.tenancy.clone() {
            self.vacated(&key, id);
        }
    }

    pub(super) fn command(&mut self, id: VmId, command: VmCommand) {
        let failure = match self.vms.get(&id).map(|vm| &vm.handle) {
            None => "this host does not have it",
            Some(None) => return,
            Some(Some(handle)) => match handle.commands.try_send(command) {
                Err(TrySendError::Full(_)) => "it takes no orders",
                _ => return,
            },
        };
        self.destroy(id, VmLoss::Failed(failure.into()));
    }

    pub(super) fn destroy(&mut self, id: VmId, cause: VmLoss) {
        self.job_left(id);
        let Some(vm) = self.vms.get_mut(&id) else {
            let cause = self.ended_vms.get(&id).cloned().unwrap_or(cause);
            return self.tell(HostToMaster::VmGone { vm: id, cause });
        };
        vm.tier = None;
        if let Some(handle) = vm.handle.take() {
            // A driver that no longer listens is destroying the VM by itself.
            let _ = handle.destroy.send(cause);
        }
    }

    pub(super) fn destroy_vms_of(&mut self, key: &KeeperKey) {
        for id in Vec::from_iter(self.vms_of(key)) {
            self.destroy(id, VmLoss::KeeperLeft);
        }
    }

    pub(super) fn keeper_leaving(&mut self, key: KeeperKey, stopped: oneshot::Sender<()>) {
        if self.vms_of(&key).next().is_some() {
            self.destroy_vms_of(&key);
            self.leaving.push((key, stopped));
        }
    }

    pub(super) fn on_vm_event(&mut self, id: VmId, event: VmEvent) {
        let Some(vm) = self.vms.get_mut(&id).filter(|vm| vm.handle.is_some()) else { return };
        match event {
            VmEvent::Ready { node, address, router, is_clone } => {
                self.tell(HostToMaster::VmReady { node, vm: id, address, router, is_clone });
            }
            VmEvent::Unfit { node, tier, size } if vm.node() == Some(node) => {
                (vm.tenancy, vm.tier) = (None, Some(tier));
                self.tell(HostToMaster::VmUnfit { node, vm: id, tier, size });
            }
            VmEvent::Unfit { .. } => {}
            VmEvent::Relinked => self.say_hello(),
            VmEvent::Saved(report) => self.saved(id, *report),
            VmEvent::Console(text) => {
                if let Some(node) = vm.node() {
                    self.report(node, NodeReport::Console(text.into()));
                }
            }
            VmEvent::Report {
                report: NodeReport::Call { call, request: Call::HostTask(task) },
                ..
            } => {
                if let Some((_, key)) = vm.tenancy.clone() {
                    self.pass_host_task(&key, call, task);
                }
            }
            VmEvent::Report { report: NodeReport::Vacated, .. } => self.job_left(id),
            VmEvent::Report { node, report } => self.report(node, report),
            VmEvent::Shelved { last_node, tier, disk_mib } => {
                // Otherwise an `Obtain` is on its way, and this event is stale.
                if vm.node().is_none() || vm.node() == last_node {
                    vm.tenancy = None;
                    vm.tier = Some(tier);
                    self.tell(HostToMaster::VmShelved { vm: id, tier, disk_mib });
                }
            }
        }
    }

    pub(super) fn vm_gone(&mut self, id: VmId, mut cause: VmLoss) {
        // The signal that ends a job may reach its whole cgroup, including QEMU.
        if self.keepers.values().any(|kept| kept.vacating.contains(&id)) {
            cause = VmLoss::KeeperLeft;
        }
        self.job_left(id);
        let Some(vm) = self.vms.remove(&id) else { return };
        self.ended_vms.insert(id, cause.clone());
        forget_oldest(&mut self.ended_vms);
        self.tell(HostToMaster::VmGone { vm: id, cause });
        let mut leaving = std::mem::take(&mut self.leaving);
        leaving.retain(|(key, _)| self.vms_of(key).next().is_some());
        self.leaving = leaving;
        if let Some((_, key)) = vm.tenancy.filter(|(_, key)| !self.awaited.contains(key)) {
            self.report_if_left(&key);
        }
    }
}
