//! Which of a job's allowed hosts it should prefer: qualified with the application, qualified,
//! a warm VM with the application, a warm VM, and last a cold one.
//!
//! A job that needs a VM in any case takes the qualified hosts last if the jobs behind it want them.

use std::sync::Arc;

use crate::hosts::{Eligibility, room, units};
use crate::{Allocation, Demand, Engine, HostChoice, HostId, HostSet};

/// A warm rank is given up after this many hosts whose VMs turn out not to match.
const MAX_MISSES: usize = 64;
/// Each job in the queue weighs half as much as the one ahead, so no more than these matter.
const MAX_WEIGHED: usize = 8;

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
        let mut ranks = self.ranks(&alloc.demand, eligibility);
        let free = self.free_hosts(alloc, eligibility);
        let mut taken = self.take(alloc, &ranks, free.clone())?;
        // One VM slows a whole job, which then gains little from bare metal beside it.
        let is_mixed = ranks[taken.worst].0 != Rank::Physical
            && taken.hosts.common(&eligibility.physical).next().is_some();
        if is_mixed && self.queue_wants(alloc, &free, &eligibility.physical) {
            ranks.sort_by_key(|(rank, _)| *rank == Rank::Physical);
            taken = self.take(alloc, &ranks, free)?;
        }
        // Among equals the scheduler chooses better: it sees the site's other jobs.
        let preferred = if taken.all_are_equal { &ranks[taken.worst].1 } else { &taken.hosts };
        (!eligibility.allowed.is_subset(preferred)).then(|| preferred.clone())
    }

    /// Whether more of the work behind a job qualifies for these hosts, where they are free, than for
    /// the other free ones.
    fn queue_wants(&self, alloc: &Allocation, free: &HostSet, hosts: &HostSet) -> bool {
        let sides = [(1.0, free.intersection(hosts)), (-1.0, free.without(hosts))];
        let turns = self.placeholders.pending.range(alloc.turn()..).take(MAX_WEIGHED);
        let (mut balance, mut weight) = (0.0, 1.0);
        for next in turns.filter_map(|turn| self.allocation(turn.id)) {
            let Some(eligibility) = next.pending().and_then(|it| it.eligibility.as_ref()) else {
                continue;
            };
            let run = self.cluster.run_times.run_time(&next.demand).unwrap_or_default();
            let work = weight * run.as_secs_f64() * next.demand.shape.total_cores() as f64;
            let suit = sides
                .iter()
                .filter(|(_, hosts)| hosts.common(&eligibility.physical).next().is_some());
            balance += work * suit.map(|(sign, _)| sign).sum::<f64>();
            weight /= 2.0;
        }
        balance > 0.0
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
