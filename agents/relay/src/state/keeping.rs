//! Keepers, and the install workers that run on their cores.

use std::collections::VecDeque;

use nix::sched::CpuSet;
use nix::unistd::Pid;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use topcluster_model::{Exit, NodeId, VmId};
use topcluster_protocol::allocation::Allocation;
use topcluster_protocol::host::{HostToMaster, SeenKeeper};
use topcluster_protocol::node::{
    AgentToWorker, Call, Install, InstallMethod, Keeper, NodeOrder, NodeReport,
};

use super::State;
use crate::events::{Arrival, KeeperKey, ORDER_QUEUE, has_room_for_reply};
use crate::install_worker::InstallWorker;

pub(super) struct Keeping {
    keeper: Keeper,
    pub(super) allocation: Allocation,
    /// Its VMs in which the job has yet to end, once it is giving up its cores.
    pub(super) vacating: Vec<VmId>,
    connection: u64,
    pub(super) pid: Option<Pid>,
    cpus: Option<CpuSet>,
    /// Absent once it has hung up.
    pub(super) orders: Option<mpsc::Sender<AgentToWorker>>,
    /// Set by the master's first order. Until then, nothing that the keeper says is passed on.
    node: Option<NodeId>,
    installer: Option<Installer>,
    waiting_installs: VecDeque<Install>,
    install_results: Vec<(InstallKey, NodeReport)>,
}

/// What makes an `Install` a repeat. After a failure the master may try another method.
type InstallKey = (String, InstallMethod);

struct Installer {
    id: u64,
    install: InstallKey,
    orders: mpsc::Sender<NodeOrder>,
    task: AbortHandle,
}

impl Drop for Installer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Keeping {
    pub(super) fn is_connected(&self) -> bool {
        self.orders.is_some()
    }

    fn stop_installing(&mut self) {
        self.installer = None;
        self.waiting_installs.clear();
    }

    fn runs_installer(&self, worker: u64) -> bool {
        self.installer.as_ref().is_some_and(|installer| installer.id == worker)
    }
}

impl State {
    pub(crate) fn awaits_keepers(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Ends the wait that follows a restart.
    pub(crate) fn give_up_on_keepers(&mut self) {
        for key in std::mem::take(&mut self.awaited) {
            tracing::info!("the keeper of {} did not return", key.attempt);
            self.destroy_vms_of(&key);
        }
        self.update_roster();
    }

    pub(super) fn seen_keepers(&self) -> Vec<SeenKeeper> {
        let seen = |(key, keeping): (&KeeperKey, &Keeping)| SeenKeeper {
            keeper: keeping.keeper.clone(),
            user: key.user.clone(),
        };
        self.keepers.iter().map(seen).collect()
    }

    pub(super) fn keeper_arrived(&mut self, arrival: Arrival) {
        let Arrival { key, connection, keeper, allocation, pid, cpus, orders } = arrival;
        if self.keepers.contains_key(&key) {
            tracing::debug!("{} has a keeper for {} already", key.user, key.attempt);
            return;
        }
        let seen = SeenKeeper { keeper: keeper.clone(), user: key.user.clone() };
        let keeping = Keeping {
            keeper,
            allocation,
            vacating: Vec::new(),
            connection,
            pid,
            cpus,
            orders: Some(orders),
            node: None,
            installer: None,
            waiting_installs: VecDeque::new(),
            install_results: Vec::new(),
        };
        self.awaited.remove(&key);
        self.keepers.insert(key, keeping);
        self.update_roster();
        self.tell(HostToMaster::KeeperArrived(seen));
    }

    pub(super) fn keeper_said(&mut self, key: &KeeperKey, connection: u64, report: NodeReport) {
        let keeping = self.keepers.get(key).filter(|keeping| keeping.connection == connection);
        if let (Some(_), NodeReport::ErrandDone { call, outcome }) = (keeping, &report) {
            return self.errand_done(key, *call, outcome.clone());
        }
        if let (Some(_), NodeReport::Signal(signalling)) = (keeping, &report) {
            return self.pass_signal(key, *signalling);
        }
        // Only an install worker, which the owner cannot touch, may vouch for an application.
        let is_forged = matches!(
            report,
            NodeReport::Installed { .. }
                | NodeReport::InstallFailed { .. }
                | NodeReport::Call { request: Call::WriteBuild { .. }, .. }
        );
        if let Some(node) = keeping.and_then(|keeping| keeping.node).filter(|_| !is_forged) {
            self.report(node, report);
        }
    }

    pub(super) fn keeper_hung_up(&mut self, key: &KeeperKey, connection: u64) {
        let keeping = self.keepers.get_mut(key).filter(|keeping| keeping.connection == connection);
        let Some(keeping) = keeping else { return };
        keeping.orders = None;
        keeping.stop_installing();
        self.destroy_vms_of(key);
        self.see_off(key);
    }

    /// Reports that a keeper has left, if it has hung up and its VMs have stopped.
    pub(super) fn see_off(&mut self, key: &KeeperKey) {
        let is_connected = self.keepers.get(key).is_some_and(Keeping::is_connected);
        if !is_connected && self.vms_of(key).next().is_none() {
            self.keepers.remove(key);
            self.update_roster();
            self.tell(HostToMaster::KeeperLeft { attempt: key.attempt, user: key.user.clone() });
        }
    }

    pub(super) fn dismiss(&mut self, key: KeeperKey, exit: Exit) {
        self.order_keeper(&key, AgentToWorker::Dismiss { exit });
        if !self.keepers.contains_key(&key) && self.vms_of(&key).next().is_none() {
            self.tell(HostToMaster::KeeperLeft { attempt: key.attempt, user: key.user });
        }
    }

    pub(super) fn stop_all_jobs(&mut self) {
        for key in Vec::from_iter(self.keepers.keys().cloned()) {
            tracing::warn!(
                "stopping {}: neither the master nor the scheduler answers",
                key.attempt
            );
            self.destroy_vms_of(&key);
            self.dismiss(key, Exit::Code(1));
        }
    }

    pub(super) fn order_host(&mut self, key: &KeeperKey, node: NodeId, order: NodeOrder) {
        let Some(keeping) = self.keepers.get_mut(key).filter(|k| k.is_connected()) else {
            if order == NodeOrder::Finish {
                self.report(node, NodeReport::Finished);
            }
            return;
        };
        keeping.node = Some(node);
        match (order, &keeping.installer) {
            (NodeOrder::Install(install), _) => self.install(key, node, *install),
            (reply @ NodeOrder::Reply { .. }, Some(installer)) => {
                // If its queue is full, it calls again.
                let _ = installer.orders.try_send(reply);
            }
            (reply @ NodeOrder::Reply { .. }, None) => {
                if keeping.orders.as_ref().is_some_and(has_room_for_reply) {
                    self.order_keeper(key, AgentToWorker::Order(reply));
                }
            }
            // Its files are for guests, and a physical node is the scheduler's already.
            (NodeOrder::Join(_), _) => {
                let reason = "a physical node cannot join the scheduler".into();
                self.report(node, NodeReport::Failed { reason, site_fault: true });
            }
            (order, _) => {
                if order == NodeOrder::Finish {
                    keeping.stop_installing();
                }
                self.order_keeper(key, AgentToWorker::Order(order));
            }
        }
    }

    pub(super) fn order_keeper(&mut self, key: &KeeperKey, order: AgentToWorker) {
        let Some(Keeping { orders: Some(orders), connection, .. }) = self.keepers.get(key) else {
            return;
        };
        if let Err(mpsc::error::TrySendError::Full(_)) = orders.try_send(order) {
            tracing::warn!("the keeper of {} reads no orders, and is dropped", key.attempt);
            self.keeper_hung_up(key, *connection);
        }
    }

    fn install(&mut self, key: &KeeperKey, node: NodeId, install: Install) {
        let Some(keeping) = self.keepers.get_mut(key) else { return };
        let this = (install.installation.digest.clone(), install.method);
        if let Some((_, result)) = keeping.install_results.iter().find(|(done, _)| *done == this) {
            let result = result.clone();
            return self.report(node, result);
        }
        if let Some(installer) = &keeping.installer {
            if installer.install.0 != this.0 && !keeping.waiting_installs.contains(&install) {
                keeping.waiting_installs.push_back(install);
            }
            return;
        }
        let Some(prefix) = self.prefix.clone().filter(|prefix| prefix.root() == install.root)
        else {
            let (host, root) = (&self.facts.name, install.root.display());
            let reason = format!("{host} is not set up to install applications under {root}");
            return self.report(node, NodeReport::InstallFailed { digest: this.0, reason });
        };
        self.workers_started += 1;
        let id = self.workers_started;
        let worker = InstallWorker {
            key: key.clone(),
            id,
            digest: this.0.clone(),
            keeper: keeping.pid,
            cpus: keeping.cpus,
            prefix,
            events: self.events.another(),
        };
        let (orders, queue) = mpsc::channel(ORDER_QUEUE);
        let _ = orders.try_send(NodeOrder::Install(Box::new(install)));
        let task = self.tasks.spawn(worker.run(queue));
        keeping.installer = Some(Installer { id, install: this, orders, task });
    }

    pub(super) fn installer_said(&mut self, key: &KeeperKey, worker: u64, report: NodeReport) {
        let keeping = self.keepers.get(key).filter(|keeping| keeping.runs_installer(worker));
        if let Some(node) = keeping.and_then(|keeping| keeping.node) {
            self.report(node, report);
        }
    }

    pub(super) fn installer_ended(&mut self, key: &KeeperKey, worker: u64, result: NodeReport) {
        let keeping = self.keepers.get_mut(key).filter(|keeping| keeping.runs_installer(worker));
        let Some(keeping) = keeping else { return };
        let (Some(installer), Some(node)) = (keeping.installer.take(), keeping.node) else {
            return;
        };
        keeping.install_results.push((installer.install.clone(), result.clone()));
        let waiting = std::mem::take(&mut keeping.waiting_installs);
        self.report(node, result);
        for install in waiting {
            self.install(key, node, install);
        }
    }

    fn update_roster(&self) {
        self.roster.send_replace(self.keepers.keys().chain(&self.awaited).cloned().collect());
    }
}
