//! From prepared nodes to a running payload, and to its exit.

use std::time::Duration;

use topcluster_model::{Exit, RunMode};

use crate::node::Step;
use crate::{Allocation, AllocationState, Ending, Engine, RecordKey, SchedulerCall};

impl Engine {
    pub(super) fn join(&mut self, alloc: &mut Allocation) {
        self.enter(alloc, AllocationState::Joining);
        if alloc.mode == RunMode::Registered {
            (alloc.enrolled, alloc.awaited) = (true, alloc.nodes.len());
            alloc.ranks().for_each(|rank| self.order(alloc, rank, Step::Joining));
            self.set_deadline(alloc);
        }
    }

    pub(super) fn launch(&mut self, alloc: &mut Allocation) {
        self.enter(alloc, AllocationState::Launching);
        alloc.launched = true;
        self.prepare_saves(alloc);
        for rank in alloc.ranks() {
            if let Some(vm) = alloc.place(rank).vm.and_then(|vm| self.pool.vms.get_mut(&vm)) {
                vm.tenant = Some(alloc.demand.owner.clone());
                let key = RecordKey::Vm(vm.id);
                self.changed(key);
            }
            self.order(alloc, rank, Step::Launched);
        }
        if alloc.enrolled {
            self.call(SchedulerCall::SubmitInner(alloc.id));
            self.set_deadline(alloc);
        }
    }

    pub(crate) fn started(&mut self, alloc: &mut Allocation) {
        if matches!(alloc.state, AllocationState::Launching) {
            self.enter(alloc, AllocationState::Running { failure: None });
            alloc.marks.started = Some(self.now);
            self.credit_hosts(alloc);
            self.trim_placeholder(alloc);
            self.limit_total_time(alloc, self.now);
            self.send_plans(alloc);
        }
    }

    pub(crate) fn exited(&mut self, alloc: &mut Allocation, exit: Exit) {
        // A node does not repeat `Started` once it has a later result.
        self.started(alloc);
        if alloc.is_running() {
            self.end(alloc, Ending::Exited(exit));
            // Scripts requeue themselves and exit, and the scheduler's signal may come too late.
            // Any payload may fail because a pre-emption has ended its steps.
            let may_be_preempted = exit.code() != 0 && self.config.poll_interval.is_some();
            if alloc.demand.rerunnable && (alloc.demand.is_batch_job || may_be_preempted) {
                alloc.placeholder.unconfirmed = true;
                self.poll_owner_within(&alloc.demand.owner, Duration::ZERO);
            }
        }
    }
}
