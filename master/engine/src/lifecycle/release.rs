//! Giving back all that an allocation has, stage by stage.

use std::time::Duration;

use topcluster_model::{Exit, JobEnd, VmId};

use super::resumption::is_reversible;
use super::verdict::verdict;
use super::{adoption, checkpoint};
use crate::node::Step;
use crate::timer::Timer;
use crate::{
    Action, Allocation, AllocationState, Ending, Engine, HostId, HostOrder, RecordKey,
    ReleaseStage, SchedulerCall, VmState,
};

impl Engine {
    pub(crate) fn cancel(&mut self, alloc: &mut Allocation) {
        match alloc.ending() {
            // It waits in the scheduler again, and has no allocation yet that could be cancelled.
            _ if alloc.will_restart() && alloc.saves.is_some() => {
                alloc.placeholder.cancelling = true;
                alloc
                    .placeholder
                    .id
                    .clone()
                    .into_iter()
                    .for_each(|id| self.call(SchedulerCall::Cancel { allocation: alloc.id, id }));
            }
            // The scheduler then signals the job's commands, as it would without us.
            _ if alloc.adopted.is_some() => self.cancel_placeholder(alloc),
            // These endings would be followed by another attempt.
            Some(
                Ending::Fault(_)
                | Ending::PlaceholderLost
                | Ending::Withdrawn
                | Ending::Checkpointed,
            ) => {
                alloc.correct_ending(Ending::Cancelled);
            }
            Some(Ending::Failed(_)) if alloc.demand.checkpoint().is_some() => {
                alloc.correct_ending(Ending::Cancelled)
            }
            Some(Ending::Cancelled) => {}
            // A script that has exited may turn out to have requeued itself.
            Some(_) if alloc.placeholder.unconfirmed || alloc.placeholder.end.is_some() => {
                alloc.placeholder.cancelling = true;
            }
            Some(_) => {}
            None => self.end(alloc, Ending::Cancelled),
        }
    }

    /// Begins the release. The first ending stands.
    pub(crate) fn end(&mut self, alloc: &mut Allocation, ending: Ending) {
        if alloc.ending().is_some() {
            return;
        }
        alloc.marks.stopped = Some(self.now);
        self.stop_pending(alloc);
        self.timers.stop(&Timer::TotalTime(alloc.id));
        let keeps_saves = ending == Ending::Checkpointed
            || ending == Ending::PlaceholderLost && alloc.may_yet_be_saved();
        if let Some(saves) = alloc.saves.as_mut().filter(|_| !keeps_saves) {
            saves.saved.clear();
        }
        self.enter(alloc, AllocationState::Releasing { stage: ReleaseStage::Finishing, ending });
        for rank in alloc.ranks() {
            self.stop_installing(alloc, rank);
            let is_saved = alloc.has_saved(rank);
            let node = alloc.node_mut(rank);
            match node.step {
                Step::Released => {}
                Step::Launched if is_saved => node.step = Step::Idle,
                Step::Launched if keeps_saves => {
                    alloc.awaited += 1;
                    self.order(alloc, rank, Step::Saving);
                }
                // A VM that is still being prepared is simply destroyed.
                Step::Installing(_) if node.vm.is_some() => node.step = Step::Idle,
                // A VM that is joining must be done with that before it is unregistered.
                Step::Installing(_) | Step::Joining | Step::Launched => {
                    alloc.awaited += 1;
                    self.order(alloc, rank, Step::Finishing);
                }
                _ => node.step = Step::Idle,
            }
        }
        self.set_deadline(alloc);
    }

    fn enter_stage(&mut self, alloc: &mut Allocation, next: ReleaseStage) {
        if let AllocationState::Releasing { stage, .. } = &mut alloc.state {
            (*stage, alloc.since) = (next, self.now);
            self.timers.stop(&Timer::Deadline(alloc.id));
        }
    }

    pub(super) fn unregister(&mut self, alloc: &mut Allocation) {
        self.enter_stage(alloc, ReleaseStage::Unregistering);
        if alloc.enrolled {
            alloc.awaited = 1;
            self.repeat_calls(alloc);
            self.set_deadline(alloc);
        }
    }

    pub(crate) fn unregistered(&mut self, alloc: &mut Allocation) {
        if alloc.is_at(ReleaseStage::Unregistering) {
            alloc.awaited = 0;
        }
    }

    pub(super) fn shelve(&mut self, alloc: &mut Allocation) {
        self.enter_stage(alloc, ReleaseStage::Shelving);
        let ran_its_course = matches!(alloc.ending(), Some(Ending::Exited(_) | Ending::Prepared));
        // A VM from a checkpoint has another's name.
        let ran_its_course = ran_its_course && alloc.demand.checkpoint().is_none();
        for rank in alloc.ranks() {
            let place = alloc.place(rank);
            let Some(vm) = place.vm.and_then(|vm| self.pool.vms.get_mut(&vm)) else {
                alloc.node_mut(rank).step = Step::Released;
                continue;
            };
            vm.last_used = self.now;
            let vm = vm.id;
            self.changed(RecordKey::Vm(vm));
            alloc.awaited += 1;
            match ran_its_course.then(|| self.admit_to_pool(vm)).flatten() {
                Some(tier) => {
                    self.set_vm_state(vm, VmState::Leaving(place.node, tier));
                    self.order(alloc, rank, Step::Shelving);
                }
                None => self.order(alloc, rank, Step::Destroying),
            }
        }
        self.set_deadline(alloc);
    }

    pub(crate) fn vm_shelved(&mut self, id: VmId, disk_mib: u64) {
        let Some(vm) = self.pool.vms.get_mut(&id) else { return };
        // A VM that was taken from the pool while it was being saved is bound again by now.
        let Some(tier) = vm.tier() else { return };
        vm.disk_mib = disk_mib;
        let (host, node) = (vm.host, vm.node());
        self.set_vm_state(id, VmState::Pooled(tier));
        self.trim_pool(host);
        if let Some(node) = node {
            self.with(node.attempt, |_, it| {
                it.answered(node.rank, &Step::Shelving, Step::Released)
            });
        }
    }

    /// The node has ceased to exist, and with it any answer that it owed.
    pub(super) fn lose_node(&mut self, alloc: &mut Allocation, rank: u32) {
        self.stop_installing(alloc, rank);
        let step = std::mem::replace(&mut alloc.node_mut(rank).step, Step::Released);
        match step {
            Step::Released => return,
            Step::Saving | Step::Finishing | Step::Shelving | Step::Destroying => {
                alloc.awaited -= 1
            }
            _ => {}
        }
        match alloc.place(rank).vm {
            Some(vm) if step == Step::Destroying => drop(self.forget_vm(vm)),
            // An order that is still on its way could leave the VM in the host's pool.
            Some(vm) => self.discard_vm(vm),
            None => {}
        }
    }

    pub(super) fn dismiss(&mut self, alloc: &mut Allocation) {
        self.enter_stage(alloc, ReleaseStage::Dismissing);
        alloc.awaited = alloc.kept_shares().count();
        if alloc.is_to_requeue() && alloc.placeholder.end.is_none_or(is_reversible) {
            alloc.placeholder.end = None;
            self.retain(alloc);
        }
        // A cancellation goes through the scheduler, so that its accounts show it too.
        let is_ours = alloc.adopted.is_none();
        let is_cancelled = is_ours && alloc.ending() == Some(&Ending::Cancelled);
        let is_lost = alloc.ending() == Some(&Ending::PlaceholderLost);
        if is_cancelled || is_ours && alloc.marks.bound.is_none() && !is_lost {
            self.cancel_placeholder(alloc);
        }
        if !is_cancelled || alloc.placeholder.id.is_none() || alloc.placeholder.end.is_some() {
            alloc.kept_shares().for_each(|share| self.send_dismiss(alloc, share.host));
        }
        if alloc.awaits_scheduler() {
            self.poll_owner_within(&alloc.demand.owner, Duration::ZERO);
        }
        self.set_deadline(alloc);
    }

    pub(super) fn send_dismiss(&mut self, alloc: &Allocation, host: HostId) {
        if alloc.awaits_requeue() {
            return;
        }
        let (user, exit) =
            (alloc.demand.owner.clone(), alloc.ending().map_or(Exit::Code(1), Ending::exit));
        self.send(host, HostOrder::Dismiss { allocation: alloc.id, user, exit });
    }

    /// The placeholder ended so long ago that a host which is out of reach has stopped the job itself.
    pub(crate) fn lease_ran_out(&mut self, alloc: &mut Allocation) {
        for host in Vec::from_iter(alloc.kept_shares().map(|share| share.host)) {
            self.keeper_left(alloc, host);
        }
    }

    /// Settles how the allocation ended, now that the scheduler has had its say.
    pub(super) fn conclude(&mut self, mut alloc: Box<Allocation>) {
        self.forget_placeholder(&alloc);
        self.cluster.run_times.expect(alloc.id, None);
        self.timers.stop(&Timer::Deadline(alloc.id));
        self.timers.stop(&Timer::Lease(alloc.id));
        let was_requeued =
            alloc.placeholder.end == Some(JobEnd::Requeued) && alloc.adopted.is_none();
        let is_wanted = matches!(alloc.ending(), Some(Ending::PlaceholderLost | Ending::Exited(_)));
        if was_requeued && is_wanted && alloc.demand.is_batch_job && !alloc.placeholder.cancelling {
            self.follow_requeue(&alloc);
            alloc.correct_ending(Ending::Requeued);
        } else if let Some(id) = alloc.placeholder.id.clone().filter(|_| was_requeued) {
            self.call(SchedulerCall::Cancel { allocation: alloc.id, id });
        }
        let corrected = alloc.placeholder.end.and_then(|end| match alloc.ending() {
            _ if alloc.adopted.is_some() => {
                adoption::ending(&alloc, end, alloc.placeholder.exit_code)
            }
            Some(Ending::PlaceholderLost) => Some(verdict(&alloc, end)),
            _ => None,
        });
        if let Some(ending) = corrected {
            alloc.correct_ending(ending);
        }
        if let Some(ending) = checkpoint::ending(&alloc) {
            alloc.correct_ending(ending);
        }
        if alloc.image.is_some() {
            alloc.nodes.iter().for_each(|node| self.trim_images(node.host));
        }
        self.actions.push_back(Action::Ended(alloc));
    }
}
