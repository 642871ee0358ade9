//! Remembers saves until the master has had them, and passes on its orders about checkpoints.

use std::sync::Arc;

use topcluster_model::{SaveReport, VmId};
use topcluster_protocol::checkpoint::Pruning;
use topcluster_protocol::host::HostToMaster;

use super::records::State;
use crate::events::Event;
use crate::machines::Checkpoints;

/// Only a master that is away leaves any behind, and no VM is made without it.
const MOST_SAVES: usize = 1024;

impl State {
    pub(crate) fn keep_checkpoints(&mut self, checkpoints: Option<Arc<dyn Checkpoints>>) {
        self.checkpoints = checkpoints;
    }

    /// A host saves in time without the master, and the VM may have gone when that is back.
    pub(super) fn saved(&mut self, vm: VmId, report: SaveReport) {
        self.saves.insert(vm, report.clone());
        if self.saves.len() > MOST_SAVES {
            self.saves.pop_first();
        }
        self.tell(HostToMaster::Saved(Box::new(report)));
    }

    pub(super) fn prune(&mut self, pruning: Box<Pruning>) {
        let Some(checkpoints) = &self.checkpoints else { return };
        let (work, events) = (checkpoints.prune((*pruning).clone()), self.events.clone());
        self.tasks.spawn(async move {
            if work.await {
                events.send_now(Event::Pruned(pruning));
            }
        });
    }
}
