//! Resumable jobs' VMs on simulated hosts, and the storage that all of those share.

use std::time::SystemTime;

use topcluster_engine::{AllocationId, HostId};
use topcluster_model::{NodeId, SaveCause, SaveId, SavePlan, SaveReport, SavedVm, VmId, VmLoss};
use topcluster_protocol::checkpoint::Pruning;
use topcluster_protocol::host::HostToMaster;

use crate::behaviour::Behaviour;
use crate::host::{Node, Saving, Stored, Work};
use crate::simulation::{Event, Simulation};

impl<B: Behaviour> Simulation<B> {
    pub(crate) fn follow_plan(
        &mut self,
        id: HostId,
        vm: VmId,
        SavePlan { round, after }: SavePlan,
    ) {
        let (now, host) = (self.now(), self.host_mut(id));
        let Some(node) = host.guests.get(&vm).and_then(|guest| guest.node) else { return };
        let Some(Node { saving, .. }) = host.nodes.get_mut(&node) else { return };
        let saving = saving.get_or_insert_default();
        if round < saving.round {
            return;
        }
        let is_new = std::mem::replace(&mut saving.round, round) < round;
        (saving.has_plan, saving.due) = (true, after.map(|after| now + after));
        match saving.report.clone() {
            Some(report) if !is_new => return self.report(id, HostToMaster::Saved(report)),
            _ if is_new => {
                (saving.report, saving.alarm) = (None, None);
                self.thaw(id, node);
            }
            _ => {}
        }
        // An alarm may have come before the first plan.
        for at in after.map(|after| now + after).into_iter().chain([now]) {
            self.agenda.add(at, Event::SaveDue(id, node));
        }
    }

    /// The scheduler tells a placeholder's keepers that its end is near.
    pub fn sound_alarm(&mut self, mark: AllocationId, cause: SaveCause) {
        let Some(placeholder) = self.scheduler.placeholders.get(&mark) else { return };
        let (allocation, hosts) = (placeholder.allocation(mark), placeholder.shares().to_vec());
        for (id, _) in hosts {
            for (node, state) in &mut self.hosts[id.0 as usize].nodes {
                if node.attempt == allocation {
                    state.saving.get_or_insert_default().alarm = Some(cause);
                    self.agenda.add(self.agenda.now, Event::SaveDue(id, *node));
                }
            }
        }
    }

    pub(crate) fn save_if_due(&mut self, id: HostId, node: NodeId) {
        let now = self.now();
        let Some(state) = self.host_mut(id).nodes.get_mut(&node) else { return };
        let is_due =
            |it: &&mut Box<Saving>| it.alarm.is_some() || it.due.is_some_and(|due| due <= now);
        let has_begun =
            state.payload.is_some() && !matches!(state.work, Some(Work::Save | Work::Start));
        if let Some(saving) = state
            .saving
            .as_mut()
            .filter(is_due)
            .filter(|it| has_begun && it.has_plan && it.report.is_none())
        {
            saving.left = state.work.take().map(|_| state.due - now);
            self.begin(id, node, Work::Save);
        }
    }

    pub(crate) fn finish_saving(&mut self, id: HostId, node: NodeId) {
        let (now, took) = (self.now(), self.behaviour.duration(&Work::Save));
        let host = &mut self.hosts[id.0 as usize];
        let Some(Node { saving: Some(saving), vm: Some(vm), latest, will_fail, work, .. }) =
            host.nodes.get_mut(&node)
        else {
            return;
        };
        let saved = SavedVm {
            key: String::new(),
            files: None,
            booted_as: *vm,
            size_mib: host.guests[vm].kind.memory_mib,
            took,
            stopped: SystemTime::UNIX_EPOCH + now.since_epoch(),
        };
        let outcome = if *will_fail { Err("the disk is full".into()) } else { Ok(saved) };
        let report =
            Box::new(SaveReport { node, round: saving.round, cause: saving.alarm, outcome });
        (*work, saving.report) = (None, Some(report.clone()));
        if *will_fail {
            self.thaw(id, node);
        } else {
            let save = SaveId { attempt: node.attempt.number, round: saving.round };
            let stored = Stored { left: saving.left, latest: latest.clone(), runs: 0 };
            saving.from = Some(save);
            self.storage.insert((node.attempt.job, save, node.rank), stored);
            host.saves.insert(*vm, (*report).clone());
        }
        self.report(id, HostToMaster::Saved(report));
    }

    /// A new VM has read its part of a checkpoint.
    pub(crate) fn loaded(&mut self, id: HostId, node: NodeId, vm: VmId, save: SaveId) {
        let Some(Stored { left, latest, .. }) =
            self.storage.get(&(node.attempt.job, save, node.rank)).cloned()
        else {
            return self.destroy(id, vm, VmLoss::BadCheckpoint("its file is gone".into()));
        };
        if let Some(state) = self.host_mut(id).nodes.get_mut(&node) {
            (state.latest, state.saving) =
                (latest, Some(Box::new(Saving { left, from: Some(save), ..Saving::default() })));
        }
        self.report_ready(id, node, vm);
    }

    /// Lets a node that stands still run on.
    pub(crate) fn thaw(&mut self, id: HostId, node: NodeId) {
        let Some(Node { saving: Some(saving), payload: Some(payload), work, .. }) =
            self.hosts[id.0 as usize].nodes.get_mut(&node)
        else {
            return;
        };
        let stored = saving
            .from
            .take()
            .and_then(|save| self.storage.get_mut(&(node.attempt.job, save, node.rank)));
        stored.into_iter().for_each(|stored| stored.runs += 1);
        work.take_if(|work| matches!(work, Work::Save));
        if let Some((left, payload)) = saving.left.take().zip(Some(payload.clone())) {
            self.begin_for(id, node, Work::Run(payload), left);
        }
        self.agenda.add(self.agenda.now, Event::SaveDue(id, node));
    }

    pub(crate) fn prune(&mut self, id: HostId, pruning: Box<Pruning>) {
        let Pruning { job, before, keep, .. } = *pruning;
        self.storage
            .retain(|(of, save, _), _| *of != job || *save >= before || Some(*save) == keep);
        self.report(id, HostToMaster::Pruned(pruning));
    }
}
