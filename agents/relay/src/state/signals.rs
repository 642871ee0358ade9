//! Passes the scheduler's signals from a keeper to the VMs on its cores.

use topcluster_model::VmId;
use topcluster_protocol::allocation::Signalling;
use topcluster_protocol::node::{AgentToWorker, NodeOrder};

use super::State;
use crate::events::KeeperKey;

impl State {
    pub(super) fn pass_signal(&mut self, key: &KeeperKey, signalling: Signalling) {
        let launched = |id| Some((self.vms.get(&id).filter(|vm| vm.is_launched)?.node()?, id));
        let guests = Vec::from_iter(self.vms_of(key).filter_map(launched));
        if let (Signalling::End { .. }, Some(keeping)) = (signalling, self.keepers.get_mut(key)) {
            keeping.vacating = guests.iter().map(|(_, id)| *id).collect();
            if guests.is_empty() {
                self.order_keeper(key, AgentToWorker::Vacated);
            }
        }
        for (node, id) in guests {
            self.order_guest(node, id, NodeOrder::Signal(signalling));
        }
    }

    /// Lets the keeper go once this holds for all of its VMs.
    pub(super) fn vacated(&mut self, key: &KeeperKey, id: VmId) {
        let Some(keeping) = self.keepers.get_mut(key) else { return };
        let was_last = keeping.vacating == [id];
        keeping.vacating.retain(|other| *other != id);
        if was_last {
            self.order_keeper(key, AgentToWorker::Vacated);
        }
    }
}
