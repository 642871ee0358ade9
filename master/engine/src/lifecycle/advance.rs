//! Taking an allocation from one state to the next, and bounding its wait in each.

use std::time::Duration;

use topcluster_model::JobEnd;

use crate::AllocationState::{Joining, Launching, Pending, Preparing, Releasing, Running};
use crate::ReleaseStage::{Dismissing, Finishing, Shelving, Unregistering};
use crate::node::Step;
use crate::timer::Timer;
use crate::{
    Allocation, AllocationId, AllocationState, Ending, Engine, HostOrder, Purpose, RecordKey,
    SchedulerCall,
};

/// For a started placeholder's keepers, for guests to join, and for an inner job to start.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(300);
/// For each stage of a release, before the placeholder is cancelled to bring the allocation down.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(600);
/// For the scheduler to say whether it ended an inner job whose node has failed.
const INQUIRY_TIMEOUT: Duration = Duration::from_secs(15);

impl Engine {
    /// Lets `change` work on an allocation beside the rest of the state, and then takes the
    /// allocation as far as it can go.
    pub(crate) fn with(
        &mut self,
        id: AllocationId,
        change: impl FnOnce(&mut Self, &mut Allocation),
    ) {
        let Some(mut alloc) = self.allocations.take(id) else { return };
        change(self, &mut alloc);
        self.changed(RecordKey::Allocation(id));
        match self.advance(&mut alloc) {
            true => self.conclude(alloc),
            false => self.allocations.put_back(alloc),
        }
    }

    /// Returns whether the allocation is over.
    fn advance(&mut self, alloc: &mut Allocation) -> bool {
        while alloc.awaited == 0 && !self.await_saved_start(alloc) {
            match alloc.state {
                Pending(_) if !alloc.had_hosts() => break,
                Pending(_) if self.may_start(alloc) => {
                    self.bind(alloc);
                    self.set_deadline(alloc);
                }
                Pending(_) if alloc.adopted.is_some() => {
                    let reason = "TopCluster stopped starting jobs on its hosts as it began";
                    self.end(alloc, Ending::Fault(reason.into()));
                }
                Pending(_) => self.end(alloc, Ending::Withdrawn),
                Preparing => {
                    alloc.marks.deployed = Some(self.now);
                    match alloc.demand.purpose {
                        Purpose::Payload => self.join(alloc),
                        Purpose::Prepare => self.end(alloc, Ending::Prepared),
                    }
                }
                Joining => self.launch(alloc),
                Launching | Running { .. } => break,
                Releasing { stage: Finishing, .. } => self.unregister(alloc),
                Releasing { stage: Unregistering, .. } => self.shelve(alloc),
                Releasing { stage: Shelving, .. } => self.dismiss(alloc),
                Releasing { stage: Dismissing, .. } => return !alloc.awaits_scheduler(),
            }
        }
        false
    }

    pub(super) fn enter(&mut self, alloc: &mut Allocation, state: AllocationState) {
        if alloc.is_pending() {
            self.usage.count_queued(&alloc.demand.needs.stack, -1);
        }
        (alloc.state, alloc.since, alloc.awaited) = (state, self.now, 0);
        self.timers.stop(&Timer::Deadline(alloc.id));
        self.expect_end(alloc);
    }

    /// Bounds the wait in the allocation's state, if it waits for something that has a bound.
    pub(super) fn set_deadline(&mut self, alloc: &Allocation) {
        let timeout = match alloc.state {
            Launching if alloc.enrolled => START_TIMEOUT,
            Running { failure: Some(_) } => INQUIRY_TIMEOUT,
            Releasing { stage: Dismissing, .. } if alloc.awaits_scheduler() => RELEASE_TIMEOUT,
            _ if alloc.awaited == 0 => return,
            Pending(_) | Joining => START_TIMEOUT,
            Preparing if self.lacks_a_host(alloc) => START_TIMEOUT,
            Releasing { .. } => RELEASE_TIMEOUT,
            _ => return,
        };
        self.timers.set_by(Timer::Deadline(alloc.id), self.now + timeout);
    }

    fn lacks_a_host(&self, alloc: &Allocation) -> bool {
        alloc.kept_shares().any(|share| !self.cluster.host(share.host).connected)
    }

    pub(crate) fn deadline_passed(&mut self, alloc: &mut Allocation) {
        let reason = match alloc.state {
            Pending(_) => "not all of its placeholder's keepers arrived",
            Preparing if self.lacks_a_host(alloc) => "the agent of one of its hosts is away",
            Preparing => return,
            Joining => "its VMs did not join the scheduler in time",
            Launching => "the scheduler did not start the inner job in time",
            Running { .. } => return self.confirm_failure(alloc),
            Releasing { stage: Unregistering, .. } => return self.unregistered(alloc),
            Releasing { .. } if alloc.awaits_requeue() => {
                return self.placeholder_ended(alloc, JobEnd::Vanished);
            }
            // An adopted job is not ours to cancel, and may go on for long without its nodes.
            Releasing { .. } if alloc.adopted.is_some() => {
                alloc.kept_shares().for_each(|share| self.send_dismiss(alloc, share.host));
                return self.lease_ran_out(alloc);
            }
            Releasing { .. } => return self.cancel_placeholder(alloc),
        };
        self.end(alloc, Ending::Fault(reason.into()));
    }

    /// Gives a node its next step, and sends the order that goes with it.
    pub(super) fn order(&mut self, alloc: &mut Allocation, rank: u32, step: Step) {
        let node = alloc.node_mut(rank);
        (node.step, node.since) = (step, self.now);
        self.send_order(alloc, rank);
    }

    pub(super) fn send_order(&mut self, alloc: &Allocation, rank: u32) {
        let (place, node) = (alloc.place(rank), &alloc.nodes[rank as usize]);
        let order = match (&node.step, node.vm.and_then(|vm| self.pool.vms.get(&vm))) {
            (Step::Obtaining, Some(vm)) => {
                let create = node.has_new_vm().then(|| Box::new(vm.kind.clone()));
                HostOrder::Obtain { node: place.node, vm: vm.id, create }
            }
            (Step::Resolving, _) => HostOrder::Resolve(place),
            (Step::Fetching(from), _) => HostOrder::Fetch { place, from: *from },
            (Step::Installing(order), _) => HostOrder::Install { place, order: order.clone() },
            (Step::Joining, _) => return self.call(SchedulerCall::Enrol(place)),
            (Step::Launched, _) => {
                self.send(place.host, HostOrder::Launch(place));
                return self.send_plan(alloc, rank);
            }
            (Step::Saving, _) => return self.send_plan(alloc, rank),
            (Step::Finishing, _) => HostOrder::Finish(place),
            (Step::Shelving, Some(vm)) => match vm.tier() {
                Some(tier) => HostOrder::Shelve { vm: vm.id, tier },
                None => return,
            },
            (Step::Destroying, Some(vm)) => HostOrder::Destroy(vm.id),
            _ => return,
        };
        self.send(place.host, order);
    }
}
