//! Giving back all that an attempt has, in the order in which it is safe: the payload's
//! processes, the scheduler's node records, the VMs, and last the cores.

use std::time::Duration;

use topcluster_model::{Exit, VmId};

use crate::job::{Step, Submission};
use crate::{Action, Attempt, Ending, Engine, HostId, Job, Phase, RecordKey, VmState};

impl Attempt {
    /// Whether only the scheduler can tell that the attempt is over, or why.
    pub(crate) fn awaits_scheduler(&self) -> bool {
        let never_bound = self.marks.bound.is_none() && self.hold.submission != Submission::Unsent;
        let is_unexplained = self.hold.unconfirmed || self.ending == Some(Ending::HoldLost);
        self.hold.end.is_none() && (never_bound || is_unexplained)
    }
}

impl Engine {
    pub(crate) fn cancel(&mut self, job: &mut Job) {
        // An attempt that is on its way out would otherwise be followed by another.
        if matches!(
            job.attempt.ending,
            Some(Ending::Fault(_) | Ending::HoldLost | Ending::Withdrawn)
        ) {
            job.attempt.ending = Some(Ending::Cancelled);
        }
        self.end(job, Ending::Cancelled);
    }

    /// Begins the release. The first ending stands.
    pub(super) fn end(&mut self, job: &mut Job, ending: Ending) {
        if job.attempt.ending.is_some() {
            return;
        }
        job.attempt.ending = Some(ending);
        job.attempt.marks.stopped = Some(self.now);
        self.stop_pending(job);
        self.enter(job, Phase::Finishing);
        for rank in job.attempt.ranks() {
            self.stop_installing(job, rank);
            let node = job.attempt.node_mut(rank);
            match node.step {
                Step::Released => {}
                // A VM that is still being prepared is simply destroyed.
                Step::Installing(_) if node.vm.is_some() => node.step = Step::Idle,
                // One that is joining must be done with that before it is unregistered.
                Step::Installing(_) | Step::Joining | Step::Launched => {
                    job.attempt.open += 1;
                    self.order(job, rank, Step::Finishing);
                }
                _ => node.step = Step::Idle,
            }
        }
        self.set_deadline(job);
    }

    pub(crate) fn finished(&mut self, job: &mut Job, rank: u32) {
        Self::answered(job, rank, &Step::Finishing, Step::Idle);
    }

    pub(super) fn unregister(&mut self, job: &mut Job) {
        self.enter(job, Phase::Unregistering);
        if job.attempt.enrolled {
            job.attempt.open = 1;
            self.send_unregister(job);
            self.set_deadline(job);
        }
    }

    pub(super) fn send_unregister(&mut self, job: &Job) {
        let vms = job.attempt.nodes.iter().filter_map(|node| node.vm).collect();
        self.act(Action::Unregister { attempt: job.attempt.id, vms });
    }

    pub(crate) fn unregistered(&mut self, job: &mut Job) {
        if job.attempt.phase == Phase::Unregistering {
            job.attempt.open = 0;
        }
    }

    pub(super) fn shelve(&mut self, job: &mut Job) {
        self.enter(job, Phase::Shelving);
        let ran_its_course =
            matches!(job.attempt.ending, Some(Ending::Exited(_) | Ending::Prepared));
        for rank in job.attempt.ranks() {
            let place = job.attempt.place(rank);
            let Some(vm) = place.vm.and_then(|vm| self.pool.vms.get_mut(&vm)) else {
                job.attempt.node_mut(rank).step = Step::Released;
                continue;
            };
            vm.last_used = self.now;
            let vm = vm.id;
            self.changed(RecordKey::Vm(vm));
            job.attempt.open += 1;
            match ran_its_course.then(|| self.admit_to_pool(vm)).flatten() {
                Some(tier) => {
                    self.set_vm_state(vm, VmState::Leaving(place.node, tier));
                    self.order(job, rank, Step::Shelving);
                }
                None => self.order(job, rank, Step::Destroying),
            }
        }
        self.set_deadline(job);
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
            self.with_attempt(node.attempt, |_, job| {
                Self::answered(job, node.rank, &Step::Shelving, Step::Released);
            });
        }
    }

    /// The node has ceased to exist, and with it any answer that it owed.
    pub(super) fn lose_node(&mut self, job: &mut Job, rank: u32) {
        self.stop_installing(job, rank);
        let node = job.attempt.node_mut(rank);
        let step = std::mem::replace(&mut node.step, Step::Released);
        match step {
            Step::Released => return,
            Step::Finishing | Step::Shelving | Step::Destroying => job.attempt.open -= 1,
            _ => {}
        }
        match job.attempt.place(rank).vm {
            Some(vm) if step == Step::Destroying => drop(self.forget_vm(vm)),
            // An order still on its way could leave it in the host's pool.
            Some(vm) => self.discard_vm(vm),
            None => {}
        }
    }

    pub(super) fn dismiss(&mut self, job: &mut Job) {
        self.enter(job, Phase::Dismissing);
        job.attempt.open = job.attempt.kept_shares().count();
        let never_bound = job.attempt.marks.bound.is_none();
        // Cancelled through the scheduler, the placeholder is cancelled in its accounts too.
        let is_cancelled = job.attempt.ending == Some(Ending::Cancelled);
        if never_bound && job.attempt.ending != Some(Ending::HoldLost) || is_cancelled {
            self.cancel_hold(job);
        }
        if !is_cancelled || job.attempt.hold_id.is_none() || job.attempt.hold.end.is_some() {
            for host in job.attempt.kept_shares().map(|share| share.host).collect::<Vec<_>>() {
                self.send_dismiss(job, host);
            }
        }
        if job.attempt.awaits_scheduler() {
            self.poll_owner_within(&job.demand.owner, Duration::ZERO);
        }
        self.set_deadline(job);
    }

    pub(super) fn send_dismiss(&mut self, job: &Job, host: HostId) {
        let exit = job.attempt.ending.as_ref().map_or(Exit::Code(1), Ending::exit);
        self.act(Action::Dismiss { host, attempt: job.attempt.id, exit });
    }

    /// The hold ended so long ago that a host which we cannot reach has stopped the job itself.
    pub(crate) fn lease_ran_out(&mut self, job: &mut Job) {
        for host in job.attempt.kept_shares().map(|share| share.host).collect::<Vec<_>>() {
            self.keeper_left(job, host);
        }
    }
}
