//! Allocations whose placeholder is the user's own job in the scheduler.
//!
//! Such a job is running when we first hear of it, and its owner starts the keepers. We never
//! revise or requeue it, and cancel it only for its owner. It ends as the scheduler says it has.

use std::sync::Arc;

use topcluster_model::{Exit, JobEnd, Keeper, Name, Per};

use super::advance::START_TIMEOUT;
use super::verdict::verdict;
use crate::allocation::{Adopted, Placeholder, SubmitState};
use crate::timer::Timer;
use crate::{Allocation, AllocationId, Demand, Ending, Engine, HostId, Padding, Request};

/// No guest's kernel starts with less.
const LEAST_GUEST_MIB: u64 = 128;

/// Why the hosts that the scheduler has given to a job cannot run it.
#[derive(Debug, thiserror::Error)]
pub enum UnfitHost {
    #[error("{0} can run it neither on bare metal nor in a VM")]
    CannotRun(Name),
    #[error("it has {has_mib} MiB of memory on {host}, and a VM needs at least {least_mib}")]
    TooLittleMemory { host: Name, has_mib: u64, least_mib: u64 },
    #[error("TopCluster's agent on {0} is not connected")]
    Away(Name),
    #[error("TopCluster starts no such job on {0} for now; `topcluster nodes` says why")]
    Closed(Name),
    #[error("an admin has paused all of TopCluster's starts")]
    Paused,
}

impl UnfitHost {
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Away(_) | Self::Closed(_) | Self::Paused)
    }
}

impl Engine {
    pub fn check_hosts(&self, demand: &Demand, hosts: &[(HostId, u32)]) -> Result<(), UnfitHost> {
        for &(id, cores) in hosts {
            let host = self.cluster.host(id);
            let name = host.name.clone();
            let Some(facts) = host.facts.as_ref().filter(|_| host.connected) else {
                return Err(UnfitHost::Away(name));
            };
            let Some((_, image)) = facts.place(&demand.needs) else {
                return Err(UnfitHost::CannotRun(name));
            };
            let least_mib = self.config.least_allocation_mib(LEAST_GUEST_MIB, cores);
            match memory_on_host_mib(demand, cores).filter(|_| image.is_some()) {
                Some(has_mib) if has_mib < least_mib => {
                    return Err(UnfitHost::TooLittleMemory { host: name, has_mib, least_mib });
                }
                _ if !host.health.serves(image) => return Err(UnfitHost::Closed(name)),
                _ => {}
            }
        }
        if self.backlog.paused { Err(UnfitHost::Paused) } else { Ok(()) }
    }

    /// The attempt's number must be one more than the times that the scheduler has requeued the job.
    pub fn adopt(&mut self, id: AllocationId, demand: Arc<Demand>, job: Name, adopted: Adopted) {
        let job =
            Placeholder { id: Some(job), memory_mib: demand.memory_mib, ..Placeholder::default() };
        self.timers.set_by(Timer::Deadline(id), self.now + START_TIMEOUT);
        self.add_adopted(id, demand, job, adopted);
    }

    pub(super) fn add_adopted(
        &mut self,
        id: AllocationId,
        demand: Arc<Demand>,
        job: Placeholder,
        adopted: Adopted,
    ) {
        self.usage.count_queued(&demand.needs.stack, 1);
        let request = Request { id, demand, urgent: false, unpadded: Padding::default() };
        let mut alloc = Box::new(Allocation::new(request, self.now));
        alloc.placeholder = Placeholder {
            submission: SubmitState::Settled(self.now),
            restarts: id.number - 1,
            ..job
        };
        alloc.adopted = Some(Box::new(adopted));
        self.add(alloc);
    }

    /// Ends an adopted allocation that the scheduler's job has outlived, so that it can have another.
    pub fn give_up_adopted(&mut self, id: AllocationId, was_requeued: bool) {
        let end = if was_requeued { JobEnd::Requeued } else { JobEnd::Exited };
        self.with(id, |engine, alloc| engine.placeholder_ended(alloc, end));
    }

    /// The memory that an adopted job has under a VM, and what it would have to ask for to have as
    /// much inside.
    pub fn memory_to_ask_mib(&self, alloc: &Allocation, rank: u32) -> Option<(u64, u64)> {
        let node = alloc.nodes.get(rank as usize).filter(|node| node.vm.is_some())?;
        let (_, cores) = *alloc.adopted.as_ref()?.hosts.iter().find(|it| it.0 == node.host)?;
        let has = memory_on_host_mib(&alloc.demand, cores)?;
        Some((has, self.config.vm_footprint_mib(self.config.guest_memory_mib(has, cores), cores)))
    }
}

fn memory_on_host_mib(demand: &Demand, cores: u32) -> Option<u64> {
    demand.memory_mib.map(|each| match demand.memory_per() {
        Per::Node => each,
        Per::Cores(group) => each.saturating_mul((cores / group.max(1)).into()),
    })
}

/// Puts what the scheduler has said in the place of what a keeper claims.
pub(super) fn verified(adopted: &Adopted, host: HostId, keeper: &Keeper) -> Keeper {
    let position = adopted.hosts.iter().position(|(id, _)| *id == host);
    Keeper {
        position: position.map_or(u32::MAX, |position| position as u32),
        hosts: adopted.hosts.len() as u32,
        cores: position.map_or(0, |position| adopted.hosts[position].1),
        ..keeper.clone()
    }
}

/// How an adopted job has ended, given the scheduler's word and the exit code that it has.
pub(super) fn ending(alloc: &Allocation, end: JobEnd, exit_code: Option<u8>) -> Option<Ending> {
    let reported = match alloc.ending()? {
        Ending::Exited(exit) => Some(*exit),
        Ending::PlaceholderLost => None,
        _ => return None,
    };
    Some(match end {
        JobEnd::Exited | JobEnd::Vanished => {
            let own = reported.filter(|exit| exit_code.is_none_or(|code| code == exit.code()));
            let unknown = || Ending::Failed("the scheduler does not say how it ended".into());
            own.or(exit_code.map(Exit::Code)).map_or_else(unknown, Ending::Exited)
        }
        JobEnd::Cancelled | JobEnd::CancelledAtLaunch | JobEnd::CancelledAtOnce { .. } => {
            Ending::Cancelled
        }
        JobEnd::TimedOut => Ending::Exited(Exit::TimedOut),
        // Slurm may say so of a job that has outlived a grace time, whatever its script did.
        JobEnd::Preempted if alloc.saves.is_some() && reported.is_some() => return None,
        _ => verdict(alloc, end),
    })
}
