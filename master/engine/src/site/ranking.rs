//! Which of a job's allowed hosts it should prefer: qualified with the application, qualified,
//! a warm VM with the application, a warm VM, and last a cold one.

use std::sync::Arc;

use super::eligibility::{room, units};
use super::{Eligibility, HostChoice, HostId, HostSet};
use crate::{Demand, Engine, Job};

/// Hosts whose VMs turn out not to match, looked at before a warm rank is given up.
const MAX_MISSES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rank {
    Physical,
    WarmWithApp,
    Warm,
    Cold,
}

pub(super) type Ranks = [(Rank, HostSet); 5];

/// Free hosts that hold a job between them.
pub(super) struct Taken {
    pub(super) hosts: HostSet,
    /// The place among the ranks of the worst of them.
    pub(super) worst: usize,
    /// Whether any other hosts of that rank would do as well.
    pub(super) all_are_equal: bool,
}

impl Engine {
    pub(super) fn rank_hosts(&self, job: &Job, eligibility: &Eligibility) -> HostChoice {
        let allowed = eligibility.allowed.clone();
        let all_equal = allowed.is_subset(&eligibility.equipped);
        let preferred = if all_equal { None } else { self.prefer(job, eligibility) };
        HostChoice { allowed, preferred: preferred.map(Arc::new) }
    }

    /// Nothing if the job does not fit now, or if no host is better than another.
    fn prefer(&self, job: &Job, eligibility: &Eligibility) -> Option<HostSet> {
        let ranks = self.ranks(&job.demand, eligibility);
        let taken = self.take(job, &ranks, self.free_hosts(job, eligibility))?;
        // Among equals the scheduler chooses better: it sees the site's other jobs.
        let preferred = if taken.all_are_equal { &ranks[taken.worst].1 } else { &taken.hosts };
        (!eligibility.allowed.is_subset(preferred)).then(|| preferred.clone())
    }

    pub(super) fn free_hosts(&self, job: &Job, eligibility: &Eligibility) -> HostSet {
        eligibility.allowed.intersection(self.site.likely_to_fit(job.demand.shape.least_per_host()))
    }

    /// Takes free hosts rank by rank until the job fits.
    pub(super) fn take(&self, job: &Job, ranks: &Ranks, mut free: HostSet) -> Option<Taken> {
        let mut missing = units(job.demand.shape);
        let mut taken = HostSet::default();
        for (worst, &(rank, ref hosts)) in ranks.iter().enumerate() {
            let is_best = taken.is_empty();
            let mut misses = 0;
            for host in hosts.intersection(&free).iter() {
                let room = self.free_room(&job.demand, host);
                if room == 0 || !self.has_rank(job, host, rank, room.min(missing)) {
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
        let (equipped, warm_with_app) = match needs.application() {
            Some(app) => (
                eligibility.physical.intersection(self.site.with_app.get(&app.digest)),
                warm.intersection(self.pool.with_app.get(&app.digest)),
            ),
            None => Default::default(),
        };
        [
            (Rank::Physical, equipped.union(&eligibility.equipped)),
            (Rank::Physical, eligibility.physical.clone()),
            (Rank::WarmWithApp, warm_with_app),
            (Rank::Warm, warm),
            (Rank::Cold, cold),
        ]
    }

    pub(super) fn free_room(&self, demand: &Demand, host: HostId) -> u64 {
        let host = self.site.host(host);
        let room = |listing| room(listing, host.free_cores(), demand);
        host.listing.as_ref().map_or(0, room)
    }

    /// The indexes know a host's systems and applications, but not its VMs' sizes and tenants.
    fn has_rank(&self, job: &Job, host: HostId, rank: Rank, units: u64) -> bool {
        if matches!(rank, Rank::Physical | Rank::Cold) {
            return true;
        }
        let cores = job.demand.shape.least_per_host().saturating_mul(units as u32);
        let cores = cores.min(self.config.max_cores_per_vm.unwrap_or(u32::MAX));
        let best = self.vm_kind(job, host, cores).and_then(|kind| self.best_vm(job, host, &kind));
        let app = job.demand.needs.application().filter(|_| rank == Rank::WarmWithApp);
        best.is_some_and(|vm| app.is_none_or(|app| vm.has(&app.digest)))
    }
}
