//! Which cores will be taken and given back next.
//!
//! A scheduler starts several placeholders in one pass, in which none can be revised. So each is
//! steered as if those ahead of it that fit now had started.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::hosts::{Eligibility, room, scaled, units};
use crate::placeholders::ForeseenStart;
use crate::{Allocation, AllocationId, Engine, HostId, HostSet, Time};

/// One decision looks at no more pending placeholders than this, and no more running ones.
pub(super) const MAX_LOOKED_AT: usize = 64;
/// An overdue job's expected end moves by at least this, so that not every event moves it.
const LEAST_EXTENSION: Duration = Duration::from_secs(30);

/// A job's wait for qualified hosts, from when it could start on any.
pub(super) struct Wait {
    pub(super) from: Time,
    pub(super) until: Time,
    /// How long its nodes or cores, and those that the jobs behind it could use, lie idle in all.
    pub(super) idle: Duration,
}

impl Engine {
    /// Counts a placeholder's likely cores as taken, until [`Engine::forget_foreseen_starts`].
    pub(crate) fn foresee_start(&mut self, id: AllocationId) {
        let Some(start) = self.allocation(id).and_then(|alloc| self.likely_start(alloc)) else {
            return;
        };
        start
            .shares
            .iter()
            .for_each(|(host, cores)| self.cluster.book_cores(*host, (*cores).into()));
        self.placeholders.foreseen.push(start);
    }

    pub(crate) fn forget_foreseen_starts(&mut self) {
        for (host, cores) in self.placeholders.foreseen.drain(..).flat_map(|start| start.shares) {
            self.cluster.book_cores(host, -i64::from(cores));
        }
    }

    fn likely_start(&self, alloc: &Allocation) -> Option<ForeseenStart> {
        let pending = alloc.pending().filter(|pending| !pending.is_obstructed)?;
        let (choice, physical) = (pending.hosts.as_ref()?, &pending.eligibility.as_ref()?.physical);
        let mut sets = choice.preferred.iter().chain([&choice.allowed]);
        let shares = sets.find_map(|hosts| self.first_fit(alloc, hosts))?;
        let is_slowed = shares.iter().any(|(host, _)| !physical.contains(*host));
        let slowdown = if is_slowed { self.config.costs.vm_slowdown } else { 1.0 };
        let run = self.cluster.run_times.run_time(&alloc.demand);
        Some(ForeseenStart { shares, end: run.map(|run| self.now + scaled(run, slowdown)) })
    }

    fn first_fit(&self, alloc: &Allocation, hosts: &HostSet) -> Option<Vec<(HostId, u32)>> {
        let (shape, mut shares) = (alloc.demand.shape, Vec::new());
        let mut missing = units(shape);
        hosts.common(self.cluster.likely_to_fit(shape.least_per_host())).find(|&host| {
            let taken = self.free_room(&alloc.demand, host).min(missing);
            shares.extend((taken > 0).then(|| (host, taken as u32 * shape.least_per_host())));
            missing -= taken;
            missing == 0
        })?;
        Some(shares)
    }

    /// A job that has outlasted its estimate is expected to go on for half as long again.
    pub(super) fn extend_overdue(&mut self) {
        while let Some((_, id)) =
            { self.cluster.run_times.ends().next() }.filter(|it| it.0 < self.now)
        {
            let lasted = self.allocation(id).map(|alloc| self.now - alloc.since);
            let end = lasted.map(|lasted| self.now + (lasted / 2).max(LEAST_EXTENSION));
            self.cluster.run_times.expect(id, end);
        }
    }

    /// How many of a job's nodes or cores these hosts have free, counted up to `enough`.
    pub(super) fn free_units(&self, alloc: &Allocation, hosts: &HostSet, enough: u64) -> u64 {
        let roomy = self.cluster.likely_to_fit(alloc.demand.shape.least_per_host());
        let mut free = 0;
        let _ = hosts.common(roomy).any(|host| {
            free += self.free_room(&alloc.demand, host);
            free >= enough
        });
        free.min(enough)
    }

    /// Absent if it cannot be foreseen when the qualified hosts will have room. No more than `usable`
    /// counts as idle.
    pub(super) fn foresee_wait(
        &self,
        alloc: &Allocation,
        eligibility: &Eligibility,
        usable: u64,
    ) -> Option<Wait> {
        let (demand, wanted) = (&alloc.demand, units(alloc.demand.shape));
        let mut qualified = self.free_units(alloc, &eligibility.physical, wanted);
        let mut free = self.free_units(alloc, &eligibility.allowed, usable);
        let mut wait = Wait { from: self.now, until: self.now, idle: Duration::ZERO };
        let mut freed: FxHashMap<HostId, u32> = FxHashMap::default();
        for (end, id, cores) in self.releases() {
            if end > wait.until {
                if qualified >= wanted {
                    break;
                }
                match free >= wanted {
                    true => {
                        let idle = scaled(end - wait.until, free.min(usable) as f64);
                        wait.idle = wait.idle.saturating_add(idle);
                    }
                    false => wait.from = end,
                }
                wait.until = end;
            }
            let host = self.cluster.host(id);
            let Some(listing) = host.listing.as_ref().filter(|_| eligibility.allowed.contains(id))
            else {
                continue;
            };
            let so_far = freed.entry(id).or_insert(host.free_cores());
            let before = room(listing, *so_far, demand);
            *so_far += cores;
            let more = room(listing, *so_far, demand) - before;
            free += more;
            qualified += if eligibility.physical.contains(id) { more } else { 0 };
        }
        (qualified >= wanted).then_some(wait)
    }

    /// The cores that should come free next, the soonest first.
    fn releases(&self) -> impl Iterator<Item = (Time, HostId, u32)> {
        let running = self.cluster.run_times.ends().take(MAX_LOOKED_AT).filter_map(|(end, id)| {
            let alloc = self.allocation(id)?;
            Some((end.max(self.now + self.least_time_left(alloc)), Some(alloc), &[][..]))
        });
        let foreseen = self.placeholders.foreseen.iter();
        let foreseen = foreseen.filter_map(|start| Some((start.end?, None, &start.shares[..])));
        let mut ends = Vec::from_iter(running.chain(foreseen));
        ends.sort_by_key(|(end, ..)| *end);
        ends.into_iter().flat_map(|(end, alloc, foreseen)| {
            let kept = alloc.into_iter().flat_map(Allocation::kept_shares);
            let shares =
                kept.map(|share| (share.host, share.cores)).chain(foreseen.iter().copied());
            shares.map(move |(host, cores)| (end, host, cores))
        })
    }

    /// Run times have a long tail, so a job that nears its estimate is not about to end. One that
    /// nears its wall time is.
    fn least_time_left(&self, alloc: &Allocation) -> Duration {
        let lasted = if alloc.is_running() { self.now - alloc.since } else { Duration::ZERO };
        let allowed = alloc.demand.wall_time.and_then(|limit| limit.checked_sub(lasted));
        (lasted / 2).min(allowed.unwrap_or(Duration::MAX))
    }
}
