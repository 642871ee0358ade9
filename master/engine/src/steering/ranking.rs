//! Which of a job's allowed hosts it should prefer: qualified with the application, qualified,
//! a warm VM with the application, a warm VM, and last a cold one.

use std::sync::Arc;

use crate::hosts::{Eligibility, room, units};
use crate::{Allocation, Demand, Engine, HostChoice, HostId, HostSet};

/// A warm rank is given up after this many hosts whose VMs turn out not to match.
const MAX_MISSES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rank {
    Physical,
    WarmWithApp,
    Warm,
    Cold,
}

pub(super) type Ranks = [(Rank, HostSet); 5];

/// Free hosts that together have room for a job.
pub(super) struct Taken {
    pub(super) hosts: HostSet,
    /// The position of the worst host's rank.
    pub(super) worst: usize,
    /// Whether any other hosts of that rank would do as well.
    pub(super) all_are_equal: bool,
}

impl Engine {
    pub(super) fn rank_hosts(&self, alloc: &Allocation, eligibility: &Eligibility) -> HostChoice {
        let allowed = eligibility.allowed.clone();
        let all_equal = allowed.is_subset(&eligibility.equipped);
        let preferred = if all_equal { None } else { self.prefer(alloc, eligibility) };
        HostChoice { allowed, preferred: preferred.map(Arc::new) }
    }

    /// Gives nothing if the job does not fit now, or if no host is better than another.
    fn prefer(&self, alloc: &Allocation, eligibility: &Eligibility) -> Option<HostSet> {
        let ranks = self.ranks(&alloc.demand, eligibility);
        let taken = self.take(alloc, &ranks, self.free_hosts(alloc, eligibility))?;
        // Among equals the scheduler chooses better: it sees the site's other jobs.
        let preferred = if taken.all_are_equal { &ranks[taken.worst].1 } else { &taken.hosts };
        (!eligibility.allowed.is_subset(preferred)).then(|| preferred.clone())
    }

    pub(super) fn free_hosts(&self, alloc: &Allocation, eligibility: &Eligibility) -> HostSet {
        eligibility
            .allowed
            .intersection(self.cluster.likely_to_fit(alloc.demand.shape.least_per_host()))
    }

    /// Takes free hosts rank by rank until the job fits.
    pub(super) fn take(
        &self,
        alloc: &Allocation,
        ranks: &Ranks,
        mut free: HostSet,
    ) -> Option<Taken> {
        let mut missing = units(alloc.demand.shape);
        let mut taken = HostSet::default();
        for (worst, &(rank, ref hosts)) in ranks.iter().enumerate() {
            let is_best = taken.is_empty();
            let mut misses = 0;
            for host in hosts.intersection(&free).iter() {
                let room = self.free_room(&alloc.demand, host);
                if room == 0 || !self.has_rank(alloc, host, rank, room.min(missing)) {
                    misses += usize::from(room > 0);
                    if misses == MAX_MISSES {
                        break;
                    }
                    continue;
                }
                taken.set(host, true);
                missing = missing.saturating_sub(room);
                if missing == 0 {
                    let all_are_equal = is_best && matches!(rank, Rank::Physical | Rank::Cold);
                    return Some(Taken { hosts: taken, worst, all_are_equal });
                }
            }
            free = free.without(&taken);
        }
        None
    }

    pub(super) fn ranks(&self, demand: &Demand, eligibility: &Eligibility) -> Ranks {
        let needs = &demand.needs;
        let cold = eligibility.allowed.without(&eligibility.physical);
        let warm = cold.intersection(self.pool.hosts_with_os(needs.os.as_ref()));
        // What only admins install is on every host that qualifies.
        let installed = needs.applications().filter(|app| !app.platforms.is_empty());
        let with_all = installed.fold(None, |so_far: Option<(HostSet, HostSet)>, app| {
            let (hosts, vms) =
                so_far.as_ref().map_or((&eligibility.physical, &warm), |it| (&it.0, &it.1));
            Some((
                hosts.intersection(self.cluster.with_app.get(&app.digest)),
                vms.intersection(self.pool.with_app.get(&app.digest)),
            ))
        });
        let (equipped, warm_with_app) = with_all.unwrap_or_default();
        [
            (Rank::Physical, equipped.union(&eligibility.equipped)),
            (Rank::Physical, eligibility.physical.clone()),
            (Rank::WarmWithApp, warm_with_app),
            (Rank::Warm, warm),
            (Rank::Cold, cold),
        ]
    }

    pub(super) fn free_room(&self, demand: &Demand, host: HostId) -> u64 {
        let host = self.cluster.host(host);
        let room = |listing| room(listing, host.free_cores(), demand);
        host.listing.as_ref().map_or(0, room)
    }

    /// The indexes know a host's systems and applications, but not its VMs' sizes and tenants.
    fn has_rank(&self, alloc: &Allocation, host: HostId, rank: Rank, units: u64) -> bool {
        if matches!(rank, Rank::Physical | Rank::Cold) {
            return true;
        }
        let cores = alloc.demand.shape.least_per_host().saturating_mul(units as u32);
        let cores = cores.min(self.config.max_cores_per_vm.unwrap_or(u32::MAX));
        let best =
            self.vm_kind(alloc, host, cores).and_then(|kind| self.best_vm(alloc, host, &kind));
        let mut apps = alloc.demand.needs.applications();
        best.is_some_and(|vm| rank != Rank::WarmWithApp || apps.all(|app| vm.has(&app.digest)))
    }
}
