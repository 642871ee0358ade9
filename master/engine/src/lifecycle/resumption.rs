//! Getting an allocation in which a checkpoint's VMs fit.
//!
//! Our own job gets a new placeholder. An adopted one is requeued, steered while it waits, and
//! adopted again under the same id.

use std::sync::Arc;
use std::time::Duration;

use topcluster_model::{AttemptId, JobEnd, Name, Per, SchedulerJob, SchedulerJobState, Shape};

use super::UnfitHost;
use super::poll::EAGER_POLL;
use crate::action::SchedulerCall;
use crate::allocation::{Adopted, Allocation, AllocationId, Ending, Placeholder, SubmitState};
use crate::checkpoint::{Checkpoint, Resumable};
use crate::demand::{Demand, Needs};
use crate::engine::Engine;
use crate::hosts::{HostChoice, HostId};
use crate::time::Time;
use crate::timer::Timer;

/// For a requeue to show in a poll.
const REQUEUE_TIME: Duration = Duration::from_secs(2);

/// The ends after which the scheduler still requeues a job, and nobody meant it to stay ended.
pub(super) fn is_reversible(end: JobEnd) -> bool {
    matches!(end, JobEnd::TimedOut | JobEnd::Preempted | JobEnd::NodeFailed)
}

impl Engine {
    /// A scheduler cannot be asked for unequal hosts, so each must have room for the largest share.
    /// If too few do, the job asks for the hosts that it had.
    pub fn resuming(&mut self, first: &Demand, checkpoint: &Checkpoint, used: Duration) -> Demand {
        let from = |it: &Arc<Resumable>| {
            Arc::new(Resumable { used, from: Some(checkpoint.clone()), ..(**it).clone() })
        };
        // The scheduler must not start a placeholder twice, nor a backup's record launch one again.
        let same = Demand {
            resumable: first.resumable.as_ref().map(from),
            rerunnable: false,
            memory_mib: Some(self.memory_for(checkpoint, first.memory_per())),
            ..first.clone()
        };
        let cores_each =
            (0..checkpoint.hosts.len()).map(|it| checkpoint.cores_at(it)).max().unwrap_or(1);

        let equal = Demand {
            shape: Shape::Nodes { nodes: checkpoint.hosts.len() as u32, cores_each },
            open_shape: None,
            memory_mib: Some(self.memory_for(checkpoint, Per::Node)),
            ..same.clone()
        };
        if self.cluster.eligibility(&equal).could_ever_run(equal.shape) {
            return equal;
        }
        Demand {
            needs: Arc::new(Needs {
                hosts: Some(checkpoint.hosts.clone()),
                ..(*same.needs).clone()
            }),
            ..same
        }
    }

    /// What the saved VMs take of their hosts, with all overheads.
    fn memory_for(&self, checkpoint: &Checkpoint, per: Per) -> u64 {
        let on_hosts = checkpoint
            .vms
            .chunk_by(|(one, _), (other, _)| one.position == other.position)
            .map(|vms| {
                let sizes = vms.iter().map(|(size, _)| size);
                let mib: u64 = sizes
                    .clone()
                    .map(|it| self.config.vm_footprint_mib(it.memory_mib, it.cores))
                    .sum();
                match per {
                    Per::Node => mib,
                    Per::Cores(each) => mib.div_ceil(
                        (sizes.map(|it| it.cores).sum::<u32>() / each.max(1)).max(1).into(),
                    ),
                }
            });
        on_hosts.max().unwrap_or_default()
    }

    /// Follows an adopted job that the scheduler has requeued, as the allocation of its next start.
    pub fn await_restart(
        &mut self,
        ended: &Allocation,
        demand: Arc<Demand>,
        is_held: bool,
    ) -> AllocationId {
        let id = AttemptId { number: ended.id.number + 1, ..ended.id };
        self.poll_owner_within(&demand.owner, Duration::ZERO);
        let lost_restarts = ended.placeholder.lost_restarts;
        let job = Placeholder {
            id: ended.placeholder.id.clone(),
            lost_restarts,
            ..Placeholder::default()
        };
        // A scheduler that forgets a start also forgets that we had released the job.
        let adopted = Adopted { is_held, was_held: lost_restarts > 0, ..Adopted::default() };
        self.add_adopted(id, demand, job, adopted);
        id
    }

    pub fn hold_restart(&mut self, id: AllocationId, is_held: bool) {
        self.with(id, |engine, alloc| {
            alloc.adopted.iter_mut().for_each(|adopted| adopted.is_held = is_held);
            engine.poll_owner_within(&alloc.demand.owner, Duration::ZERO);
        });
    }

    /// The job has started again. On hosts that will not do, it is requeued once more.
    pub fn adopt_again(
        &mut self,
        id: AllocationId,
        hosts: Vec<(HostId, u32)>,
        caller: u64,
    ) -> Result<(), UnfitHost> {
        let fit =
            self.allocation(id).map_or(Ok(()), |alloc| self.check_hosts(&alloc.demand, &hosts));
        self.with(id, |engine, alloc| match &fit {
            Ok(()) => {
                alloc.placeholder.submission = SubmitState::Settled(engine.now);
                alloc.adopted = Some(Box::new(Adopted { hosts, caller, ..Adopted::default() }));
            }
            Err(UnfitHost::Away(_) | UnfitHost::Paused) => {}
            Err(unfit) => engine.end(alloc, Ending::Fault(unfit.to_string())),
        });
        fit
    }

    /// A checkpoint is spent once it runs, so it is not risked on a start that the scheduler may forget.
    pub(super) fn await_saved_start(&mut self, alloc: &mut Allocation) -> bool {
        let is_to_load =
            alloc.demand.checkpoint().is_some() && alloc.is_pending() && alloc.had_hosts();
        let Some(saves) = alloc.saves.as_mut().filter(|_| is_to_load) else {
            return false;
        };
        let saved = *saves.granted.get_or_insert(self.now) + self.config.forgets_starts_for;
        if self.now < saved {
            self.timers.set(Timer::StartSaved(alloc.id), saved);
        }
        self.now < saved
    }

    pub(super) fn retain(&mut self, alloc: &Allocation) {
        if let Some(id) = alloc.placeholder.id.clone() {
            self.call(SchedulerCall::Retain { id, restarts: alloc.placeholder.known_restarts() });
        }
    }

    /// Slurm saves its state some seconds late, so after a crash it may be back at an earlier start,
    /// or have the job pending that it has started. The latter counts as a requeue.
    pub(super) fn count_lost_restarts(
        &mut self,
        id: AllocationId,
        asked: Time,
        job: &SchedulerJob,
    ) {
        let Some(alloc @ Allocation { adopted: Some(adopted), saves: Some(_), placeholder, .. }) =
            self.allocation(id)
        else {
            return;
        };
        let is_fresh =
            matches!(placeholder.submission, SubmitState::Settled(since) if asked > since);
        // One that is given up before it has started needs no requeue either.
        let is_unstarted = (!adopted.hosts.is_empty() || alloc.awaits_requeue())
            && matches!(job.state, SchedulerJobState::Pending { .. });
        let lost = (placeholder.restarts + u32::from(is_unstarted)).saturating_sub(job.restarts);
        if is_fresh && lost > placeholder.lost_restarts {
            self.with(id, |_, alloc| alloc.placeholder.lost_restarts = lost);
        }
    }

    /// Repeats what the scheduler has yet to do for an adopted job with a checkpoint.
    pub(super) fn keep_in_queue(&mut self, id: AllocationId, state: &SchedulerJobState) {
        let is_resumable = |it: &&Allocation| it.adopted.is_some() && it.saves.is_some();
        let Some(alloc) = self.allocation(id).filter(is_resumable) else { return };
        let (waited, demand) = (self.now - alloc.since, alloc.demand.clone());
        if alloc.awaits_requeue() {
            if waited > REQUEUE_TIME {
                self.with(id, |engine, alloc| engine.retain(alloc));
            }
            return self.poll_owner_within(&demand.owner, EAGER_POLL.max(waited / 4));
        }
        let Some((adopted, job)) = alloc.adopted.as_ref().zip(alloc.placeholder.id.clone()) else {
            return;
        };
        if !adopted.hosts.is_empty() || !alloc.is_pending() {
            return;
        }
        match state {
            SchedulerJobState::Pending { .. } => {
                self.steer_restart(id, job, adopted.is_held, &demand)
            }
            _ => self.poll_owner_within(&demand.owner, EAGER_POLL.max(waited / 4)),
        }
    }

    /// While too few hosts suit it, it is held rather than left to start on others.
    fn steer_restart(
        &mut self,
        allocation: AllocationId,
        id: Name,
        is_held: bool,
        demand: &Demand,
    ) {
        let eligibility = self.cluster.eligibility(demand);
        let may_start = !is_held && !self.backlog.paused && eligibility.could_run_now(demand.shape);
        let allowed = if may_start { eligibility.allowed.clone() } else { Arc::default() };
        let hosts = HostChoice { allowed, preferred: None };
        let pending = self.allocations.get_mut(allocation).and_then(|alloc| alloc.pending_mut());
        if pending.is_some_and(|it| it.hosts.replace(hosts.clone()).as_ref() != Some(&hosts)) {
            self.with(allocation, |engine, alloc| {
                let Some(adopted) = &mut alloc.adopted else { return };
                adopted.was_held |= !may_start;
                let (shape, may_release) = (demand.shape, adopted.was_held);
                engine.call(SchedulerCall::Restart { allocation, id, hosts, shape, may_release });
            });
        }
    }

    /// The next poll then makes the call again.
    pub(crate) fn forget_restart(&mut self, alloc: &mut Allocation) {
        if alloc.adopted.is_some() {
            alloc.pending_mut().into_iter().for_each(|pending| pending.hosts = None);
        }
    }
}
