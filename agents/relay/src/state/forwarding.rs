//! Passes signals and host tasks between a keeper and the VMs on its cores.

use bytes::Bytes;
use topcluster_model::VmId;
use topcluster_protocol::allocation::Signalling;
use topcluster_protocol::node::{AgentToWorker, NodeOrder};
use topcluster_protocol::staging::HostTask;

use super::records::State;
use crate::events::{KeeperKey, has_room_for_reply};

impl State {
    pub(super) fn pass_signal(&mut self, key: &KeeperKey, signalling: Signalling) {
        let launched = |id| Some((self.vms.get(&id).filter(|vm| vm.is_launched)?.node()?, id));
        let guests = Vec::from_iter(self.vms_of(key).filter_map(launched));
        if let (Signalling::End { .. }, Some(kept)) = (signalling, self.keepers.get_mut(key)) {
            kept.vacating = guests.iter().map(|(_, id)| *id).collect();
            if guests.is_empty() {
                self.order_keeper(key, AgentToWorker::Vacated);
            }
        }
        for (node, id) in guests {
            self.order_guest(node, id, NodeOrder::Signal(signalling));
        }
    }

    /// Notes that the job has ended in one VM, and lets the keeper exit after the last.
    pub(super) fn vacated(&mut self, key: &KeeperKey, id: VmId) {
        let Some(kept) = self.keepers.get_mut(key) else { return };
        let was_last = kept.vacating == [id];
        kept.vacating.retain(|other| *other != id);
        if was_last {
            self.order_keeper(key, AgentToWorker::Vacated);
        }
    }

    /// A task is dropped if the keeper's queue is busy, since the guest repeats it.
    pub(super) fn pass_host_task(&self, key: &KeeperKey, call: u64, task: HostTask) {
        let orders = self.keepers.get(key).and_then(|kept| kept.orders.as_ref());
        if let Some(orders) = orders.filter(|orders| has_room_for_reply(orders)) {
            let _ = orders.try_send(AgentToWorker::HostTask { call, task });
        }
    }

    pub(super) fn host_task_done(&mut self, key: &KeeperKey, call: u64, outcome: &Bytes) {
        // A keeper may have several VMs, and only the one that asked knows the call.
        let guests = self.vms_of(key).filter_map(|id| Some((self.vms.get(&id)?.node()?, id)));
        for (node, id) in Vec::from_iter(guests) {
            self.order_guest(node, id, NodeOrder::Reply { call, result: Ok(outcome.clone()) });
        }
    }
}
