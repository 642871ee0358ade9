//! Keepers, and the install workers that run on their cores.

use std::collections::VecDeque;

use tokio::sync::mpsc;
use topcluster_model::{Exit, NodeId};
use topcluster_protocol::host::HostToMaster;
use topcluster_protocol::node::{AgentToWorker, Call, Failure, Install, NodeOrder, NodeReport};

use super::records::{Installer, KeeperState, State};
use crate::events::{Arrival, KeeperKey, KeeperOrders, ORDER_QUEUE, has_room_for_reply};
use crate::install_worker::InstallWorker;

impl State {
    pub(crate) fn awaits_keepers(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub(crate) fn give_up_on_keepers(&mut self) {
        for key in std::mem::take(&mut self.awaited) {
            tracing::info!("the keeper of {} did not return", key.attempt);
            self.destroy_vms_of(&key);
        }
        self.store_keepers();
    }

    pub(super) fn keeper_arrived(
        &mut self,
        key: KeeperKey,
        arrival: Arrival,
        orders: KeeperOrders,
    ) {
        if self.keepers.contains_key(&key) {
            tracing::debug!("{} has a keeper for {} already", key.user, key.attempt);
            return;
        }
        let kept = KeeperState {
            arrival,
            vacating: Vec::new(),
            orders: Some(orders),
            node: None,
            installer: None,
            waiting_installs: VecDeque::new(),
            install_results: Vec::new(),
            image_work: Vec::new(),
        };
        let seen = kept.seen(&key);
        self.awaited.remove(&key);
        self.keepers.insert(key, kept);
        self.store_keepers();
        self.tell(HostToMaster::KeeperArrived(seen));
    }

    pub(super) fn on_keeper_report(
        &mut self,
        key: &KeeperKey,
        connection: u64,
        report: NodeReport,
    ) {
        let kept = self.keepers.get(key).filter(|kept| kept.arrival.connection == connection);
        let Some(node) = kept.map(|kept| kept.node) else { return };
        match report {
            NodeReport::HostTaskDone { call, outcome } => self.host_task_done(key, call, &outcome),
            NodeReport::Signal(signalling) => self.pass_signal(key, signalling),
            // Only an install worker, which the owner cannot touch, may vouch for an application.
            NodeReport::Installed { .. }
            | NodeReport::InstallFailed { .. }
            | NodeReport::Call { request: Call::WriteBuild { .. }, .. } => {}
            report => node.map_or((), |node| self.report(node, report)),
        }
    }

    pub(super) fn keeper_hung_up(&mut self, key: &KeeperKey, connection: u64) {
        let kept = self.keepers.get_mut(key).filter(|kept| kept.arrival.connection == connection);
        let Some(kept) = kept else { return };
        kept.orders = None;
        kept.stop_installing();
        self.destroy_vms_of(key);
        self.report_if_left(key);
    }

    pub(super) fn report_if_left(&mut self, key: &KeeperKey) {
        let is_connected = self.keepers.get(key).is_some_and(KeeperState::is_connected);
        if !is_connected && self.vms_of(key).next().is_none() {
            self.keepers.remove(key);
            self.store_keepers();
            self.tell(HostToMaster::KeeperLeft { attempt: key.attempt, user: key.user.clone() });
        }
    }

    pub(super) fn dismiss(&mut self, key: KeeperKey, exit: Exit, failure: Option<Failure>) {
        self.order_keeper(&key, AgentToWorker::Dismiss { exit, failure });
        if !self.keepers.contains_key(&key) && self.vms_of(&key).next().is_none() {
            self.tell(HostToMaster::KeeperLeft { attempt: key.attempt, user: key.user });
        }
    }

    pub(super) fn stop_all_jobs(&mut self) {
        for key in Vec::from_iter(self.keepers.keys().cloned()) {
            let reason = "neither the master nor the scheduler answers".into();
            tracing::warn!("stopping {}: {reason}", key.attempt);
            self.destroy_vms_of(&key);
            self.dismiss(key, Exit::Code(1), Some(Failure { reason, site_fault: true }));
        }
    }

    pub(super) fn order_host(&mut self, key: &KeeperKey, node: NodeId, order: NodeOrder) {
        let Some(kept) = self.keepers.get_mut(key).filter(|k| k.is_connected()) else {
            if order == NodeOrder::Finish {
                self.report(node, NodeReport::Finished);
            }
            return;
        };
        kept.node = Some(node);
        match (order, &kept.installer) {
            (NodeOrder::Install(install), _) => self.install(key, node, *install),
            (reply @ NodeOrder::Reply { .. }, Some(installer)) => {
                // If the worker's queue is full, the worker repeats its call.
                let _ = installer.orders.try_send(reply);
            }
            (reply @ NodeOrder::Reply { .. }, None) => {
                if kept.orders.as_ref().is_some_and(has_room_for_reply) {
                    self.order_keeper(key, AgentToWorker::Order(reply));
                }
            }
            // An enrolment is meant for guests. A physical node is in the scheduler already.
            (NodeOrder::Join(_), _) => {
                let reason = "a physical node cannot join the scheduler".into();
                self.report(node, NodeReport::Failed { reason, site_fault: true });
            }
            (order, _) => {
                if order == NodeOrder::Finish {
                    kept.stop_installing();
                }
                self.order_keeper(key, AgentToWorker::Order(order));
            }
        }
    }

    pub(super) fn order_keeper(&mut self, key: &KeeperKey, order: AgentToWorker) {
        let Some(kept) = self.keepers.get(key) else { return };
        let Some(orders) = &kept.orders else { return };
        if let Err(mpsc::error::TrySendError::Full(_)) = orders.try_send(order) {
            tracing::warn!("the keeper of {} reads no orders, and is dropped", key.attempt);
            self.keeper_hung_up(key, kept.arrival.connection);
        }
    }

    fn install(&mut self, key: &KeeperKey, node: NodeId, install: Install) {
        let Some(kept) = self.keepers.get_mut(key) else { return };
        let this = (install.installation.digest.clone(), install.method);
        if let Some((_, result)) = kept.install_results.iter().find(|(done, _)| *done == this) {
            let result = result.clone();
            return self.report(node, result);
        }
        if let Some(installer) = &kept.installer {
            if installer.install.0 != this.0 && !kept.waiting_installs.contains(&install) {
                kept.waiting_installs.push_back(install);
            }
            return;
        }
        let Some(prefix) = self.prefix.clone().filter(|prefix| prefix.root == install.root) else {
            let (host, root) = (&self.hello.name, install.root.display());
            let reason = format!("{host} is not set up to install applications under {root}");
            let failure = NodeReport::InstallFailed { digest: this.0, reason, worker_died: false };
            return self.report(node, failure);
        };
        self.workers_started += 1;
        let id = self.workers_started;
        let worker = InstallWorker {
            key: key.clone(),
            id,
            digest: this.0.clone(),
            keeper: kept.arrival.pid,
            cpus: kept.arrival.cpus,
            prefix,
            events: self.events.another(),
        };
        let (orders, queue) = mpsc::channel(ORDER_QUEUE);
        let _ = orders.try_send(NodeOrder::Install(Box::new(install)));
        let task = self.tasks.spawn(worker.run(queue));
        kept.installer = Some(Installer { id, install: this, orders, task });
    }

    pub(super) fn on_installer_report(&mut self, key: &KeeperKey, worker: u64, report: NodeReport) {
        let kept = self.keepers.get(key).filter(|kept| kept.runs_installer(worker));
        if let Some(node) = kept.and_then(|kept| kept.node) {
            self.report(node, report);
        }
    }

    pub(super) fn installer_ended(&mut self, key: &KeeperKey, worker: u64, result: NodeReport) {
        let kept = self.keepers.get_mut(key).filter(|kept| kept.runs_installer(worker));
        let Some(kept) = kept else { return };
        let (Some(installer), Some(node)) = (kept.installer.take(), kept.node) else { return };
        kept.install_results.push((installer.install.clone(), result.clone()));
        let waiting = std::mem::take(&mut kept.waiting_installs);
        self.report(node, result);
        for install in waiting {
            self.install(key, node, install);
        }
    }

    fn store_keepers(&self) {
        self.keeper_list.send_replace(self.keepers.keys().chain(&self.awaited).cloned().collect());
    }
}
