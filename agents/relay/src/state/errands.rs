//! Passes a guest's errands to the keeper on whose cores it runs, and the outcomes back.

use bytes::Bytes;
use topcluster_protocol::node::{AgentToWorker, NodeOrder};
use topcluster_protocol::staging::Errand;

use super::State;
use crate::events::{KeeperKey, has_room_for_reply};

impl State {
    /// One that finds no room is dropped, and the guest repeats it.
    pub(super) fn pass_errand(&self, key: &KeeperKey, call: u64, errand: Errand) {
        let orders = self.keepers.get(key).and_then(|keeping| keeping.orders.as_ref());
        if let Some(orders) = orders.filter(|orders| has_room_for_reply(orders)) {
            let _ = orders.try_send(AgentToWorker::Errand { call, errand });
        }
    }

    pub(super) fn errand_done(&mut self, key: &KeeperKey, call: u64, outcome: Bytes) {
        let guest = self.vms_of(key).find_map(|id| Some((self.vms.get(&id)?.node()?, id)));
        if let Some((node, id)) = guest {
            self.order_guest(node, id, NodeOrder::Reply { call, result: Ok(outcome) });
        }
    }
}
