//! Hands each event, and each of the master's orders, to its handler.

use topcluster_model::{NodeId, VmId, VmLoss};
use topcluster_protocol::host::{HostToMaster, MasterToHost};
use topcluster_protocol::node::{NodeOrder, NodeReport};

use super::records::State;
use crate::events::{Credit, Event, KeeperKey};
use crate::machines::VmCommand;

impl State {
    pub(crate) fn handle(&mut self, (event, credit): (Event, Credit)) {
        self.credit = credit;
        match event {
            Event::LinkUp { address, outbox } => {
                self.hello.address = address;
                self.outbox = Some(outbox);
                self.say_hello();
            }
            Event::MasterAt(address) => self.master_is_at(address),
            Event::Master(message) => self.on_master_message(message),
            Event::CutOff => self.stop_all_jobs(),
            Event::KeeperArrived { key, arrival, orders } => {
                self.keeper_arrived(key, *arrival, orders)
            }
            Event::KeeperReport { key, connection, report } => {
                self.on_keeper_report(&key, connection, report);
            }
            Event::KeeperHungUp { key, connection } => self.keeper_hung_up(&key, connection),
            Event::KeeperLeaving { key, stopped } => self.keeper_leaving(key, stopped),
            Event::Adopt { user, request, reply } => self.adopt(user, request, reply),
            Event::InstallerReport { key, worker, report } => {
                self.on_installer_report(&key, worker, report);
            }
            Event::InstallerEnded { key, worker, result } => {
                self.installer_ended(&key, worker, result);
            }
            Event::Measured(measurements) => {
                self.is_measuring = false;
                self.tell(HostToMaster::Measured(measurements));
            }
            Event::Inventory(installed) => self.hello.installed = Some(installed),
            Event::Image { key, node, report } => self.on_image_report(&key, node, report),
            Event::Pruned(pruning) => self.tell(HostToMaster::Pruned(pruning)),
            Event::Vm(vm, event) => self.on_vm_event(vm, event),
            Event::VmUsed(vm, usage) => self.tell(HostToMaster::VmUsed { vm, usage }),
            Event::VmGone(vm, cause) => self.vm_gone(vm, cause),
        }
        self.credit = None;
        while self.tasks.try_join_next().is_some() {}
    }

    pub(crate) fn list_preinstalled(&mut self, labels: Vec<String>) {
        self.hello.preinstalled = labels;
        self.say_hello();
    }

    fn on_master_message(&mut self, message: MasterToHost) {
        match message {
            MasterToHost::About(_)
            | MasterToHost::Lease(_)
            | MasterToHost::Pong
            | MasterToHost::Refused { .. } => {}
            MasterToHost::Image(order) => self.order_image(*order),
            MasterToHost::Evict(key) => self.own_images.iter().for_each(|it| it.evict(&key)),
            MasterToHost::Obtain(order) => self.obtain(order),
            MasterToHost::Shelve { vm, tier } => self.shelve(vm, tier),
            MasterToHost::Plan { vm, plan } => self.command(vm, VmCommand::Plan(plan)),
            MasterToHost::KeepImages(images) => {
                self.checkpoints.iter().for_each(|it| it.keep_images(images.clone()))
            }
            MasterToHost::Images(plan) => self.pass_plan(*plan),
            MasterToHost::Prune(pruning) => self.prune(pruning),
            MasterToHost::Destroy { vm } => {
                self.saves.remove(&vm);
                self.destroy(vm, VmLoss::Ordered);
            }
            MasterToHost::Order { node, vm, owner, order } => self.route(node, vm, owner, order),
            MasterToHost::Dismiss { attempt, user, exit, failure } => {
                self.dismiss(KeeperKey { attempt, user }, exit, failure);
            }
            MasterToHost::Adopted { ticket, answer } => self.adopted(ticket, answer),
            MasterToHost::Measure(order) => {
                if !std::mem::replace(&mut self.is_measuring, true) {
                    self.tasks.spawn(crate::measure::report(order, self.events.clone()));
                }
            }
        }
    }

    fn route(&mut self, node: NodeId, vm: Option<VmId>, owner: String, order: NodeOrder) {
        // An old attempt still needs these two orders to clean up.
        let cleans_up = matches!(order, NodeOrder::Finish | NodeOrder::Reply { .. });
        match (self.admit(node.attempt), vm) {
            (Err(stale), _) if !cleans_up => {
                let reason = stale.to_string();
                self.report(node, NodeReport::Failed { reason, site_fault: true });
            }
            (_, Some(vm)) => self.order_guest(node, vm, order),
            (_, None) => {
                self.order_host(&KeeperKey { attempt: node.attempt, user: owner }, node, order);
            }
        }
    }
}
