//! Which VM runs on which keeper's cores. What a VM is, only the hypervisor's side knows.

use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::oneshot;
use topcluster_model::{NodeId, Tier, VmId};
use topcluster_protocol::host::{HostToMaster, VmLoss, VmOrder, VmReport};
use topcluster_protocol::node::{AgentToWorker, Call, NodeOrder, NodeReport};

use super::{Drive, State, forget_oldest};
use crate::events::{KeeperKey, has_room_for_reply};
use crate::machines::{self, Request, Standing, VmEvent, VmHandle};

pub(super) struct Vm {
    /// Absent while it is being destroyed.
    handle: Option<VmHandle>,
    /// From `Obtain` until it is in the pool again, with the keeper whose cores it uses.
    tenancy: Option<(NodeId, KeeperKey)>,
    /// Absent unless it rests in the pool.
    tier: Option<Tier>,
    /// Whether its guest may be running the job, and so listens for signals.
    pub(super) is_launched: bool,
}

impl Vm {
    pub(super) fn node(&self) -> Option<NodeId> {
        self.tenancy.as_ref().map(|(node, _)| *node)
    }
}

impl State {
    pub(crate) fn run_vms(&mut self, drive: Drive, survivors: Vec<(VmId, Standing)>) {
        self.drive = Some(drive);
        for (id, standing) in survivors {
            let Some(mut vm) = self.start_driver(id) else { continue };
            match standing {
                Standing::Pooled(tier) => vm.tier = Some(tier),
                Standing::Bound { node, owner } => {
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
        let (handle, port, forward) = machines::connect(id, self.events.another());
        drive(id, port);
        self.tasks.spawn(forward);
        Some(Vm { handle: Some(handle), tenancy: None, tier: None, is_launched: false })
    }

    pub(super) fn vm_reports(&self) -> Vec<VmReport> {
        self.vms.iter().map(|(id, vm)| VmReport { vm: *id, tier: vm.tier }).collect()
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
        if let Err(reason) = self.admit(node.attempt) {
            return self.destroy(id, VmLoss::Failed(reason));
        }
        let key = KeeperKey { attempt: node.attempt, user: order.owner.clone() };
        let Some(keeping) = self.keepers.get(&key).filter(|keeping| keeping.is_connected()) else {
            return self.destroy(id, VmLoss::KeeperLeft);
        };
        let keeper = keeping.pid;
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
        self.request(id, Request::Obtain(Box::new(order), keeper));
        self.order_keeper(&key, AgentToWorker::Hosting);
    }

    pub(super) fn shelve(&mut self, id: VmId, tier: Tier) {
        if let Some(vm) = self.vms.get_mut(&id) {
            vm.tier = vm.tier.filter(|current| *current == tier);
        }
        self.job_left(id);
        self.request(id, Request::Shelve(tier));
    }

    pub(super) fn order_guest(&mut self, node: NodeId, id: VmId, mut order: NodeOrder) {
        if let (NodeOrder::Launch(launch), Some(vm)) = (&mut order, self.vms.get_mut(&id)) {
            let keeping = vm.tenancy.as_ref().and_then(|(_, key)| self.keepers.get(key));
            launch.allocation = keeping.map(|keeping| keeping.allocation.clone());
            vm.is_launched = true;
        }
        let vm = self.vms.get(&id).filter(|vm| vm.node() == Some(node));
        match (vm.and_then(|vm| vm.handle.as_ref()), &order) {
            (None, NodeOrder::Finish) => self.report(node, NodeReport::Finished),
            (None, _) => {}
            (Some(handle), NodeOrder::Reply { .. }) if !has_room_for_reply(&handle.requests) => {}
            (Some(_), _) => self.request(id, Request::Order(order)),
        }
    }

    fn job_left(&mut self, id: VmId) {
        let Some(vm) = self.vms.get_mut(&id) else { return };
        vm.is_launched = false;
        if let Some((_, key)) = vm.tenancy.clone() {
            self.vacated(&key, id);
        }
    }

    fn request(&mut self, id: VmId, request: Request) {
        let failure = match self.vms.get(&id).map(|vm| &vm.handle) {
            None => "this host does not have it",
            Some(None) => return,
            Some(Some(handle)) => match handle.requests.try_send(request) {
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

    /// `stopped` is dropped when no VM runs on the keeper's cores any more.
    pub(super) fn keeper_leaving(&mut self, key: KeeperKey, stopped: oneshot::Sender<()>) {
        if self.vms_of(&key).next().is_some() {
            self.destroy_vms_of(&key);
            self.leaving.push((key, stopped));
        }
    }

    pub(super) fn vm_said(&mut self, id: VmId, event: VmEvent) {
        let Some(vm) = self.vms.get_mut(&id).filter(|vm| vm.handle.is_some()) else { return };
        match event {
            VmEvent::Ready { node, address } => {
                self.tell(HostToMaster::VmReady { node, vm: id, address });
            }
            VmEvent::Relinked => self.say_hello(),
            VmEvent::Console(text) => {
                if let Some(node) = vm.node() {
                    self.report(node, NodeReport::Console(text.into()));
                }
            }
            VmEvent::Report {
                report: NodeReport::Call { call, request: Call::Errand(errand) },
                ..
            } => {
                if let Some((_, key)) = vm.tenancy.clone() {
                    self.pass_errand(&key, call, errand);
                }
            }
            VmEvent::Report { report: NodeReport::Vacated, .. } => self.job_left(id),
            VmEvent::Report { node, report } => self.report(node, report),
            VmEvent::Shelved { left, tier, disk_mib } => {
                // Otherwise an `Obtain` is on its way, and the news is stale.
                if vm.node().is_none() || vm.node() == left {
                    vm.tenancy = None;
                    vm.tier = Some(tier);
                    self.tell(HostToMaster::VmShelved { vm: id, tier, disk_mib });
                }
            }
        }
    }

    pub(super) fn vm_gone(&mut self, id: VmId, mut cause: VmLoss) {
        // The signal that ends a job may reach all in its cgroup, and QEMU does not outlive it.
        if self.keepers.values().any(|keeping| keeping.vacating.contains(&id)) {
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
            self.see_off(&key);
        }
    }
}
