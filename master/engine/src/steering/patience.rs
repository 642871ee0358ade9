//! Keeps a job to qualified hosts while waiting for them costs less than running it in VMs.
//!
//! Only our own allocations are known, so a job never waits for hosts that others' jobs have.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_model::Obtained;

use crate::allocation::PassedOver;
use crate::hosts::{Eligibility, room, scaled, units};
use crate::timer::Timer;
use crate::{
    Allocation, AllocationState, Ending, Engine, HostChoice, HostId, HostSet, Purpose, Time,
};

/// Only so many at the head of the queue wait, since only they are revised at every change.
const NEXT_PLACEHOLDERS: usize = 4;
/// One decision looks at no more pending placeholders than this, and no more running ones.
const MAX_LOOKED_AT: usize = 64;
/// An overdue job's expected end moves by at least this, so that not every event moves it.
const LEAST_EXTENSION: Duration = Duration::from_secs(30);

impl Engine {
    /// Revises when an allocation's cores should be free, as it enters a state.
    pub(crate) fn expect_end(&mut self, alloc: &Allocation) {
        if self.config.max_patience.is_zero()
            || alloc.marks.bound.is_none() && alloc.ending().is_some()
        {
            return;
        }
        let (demand, now, run_times) = (&alloc.demand, self.now, &mut self.cluster.run_times);
        let is_slowed = alloc.nodes.iter().any(|node| node.image.is_some());
        let slowdown = if is_slowed { self.config.costs.vm_slowdown } else { 1.0 };
        match &alloc.state {
            AllocationState::Preparing | AllocationState::Running { .. } => {
                let run = run_times.run_time(demand);
                run_times.expect(alloc.id, run.map(|run| now + scaled(run, slowdown)));
            }
            AllocationState::Releasing { ending, .. } => {
                run_times.expect(alloc.id, Some(now));
                if let (Ending::Exited(_), Some(started), Some(asked)) =
                    (ending, alloc.marks.started, demand.wall_time)
                {
                    run_times.learn(&demand.owner, (now - started).as_secs_f64() / slowdown, asked);
                }
            }
            _ => {}
        }
    }

    /// A job that has outlasted its estimate is expected to go on for half as long again.
    fn extend_overdue(&mut self) {
        while let Some((_, id)) =
            { self.cluster.run_times.ends().next() }.filter(|it| it.0 < self.now)
        {
            let lasted = self.allocation(id).map(|alloc| self.now - alloc.since);
            let end = lasted.map(|lasted| self.now + (lasted / 2).max(LEAST_EXTENSION));
            self.cluster.run_times.expect(id, end);
        }
    }

    pub(crate) fn choose_hosts(
        &mut self,
        alloc: &mut Allocation,
        eligibility: &Eligibility,
    ) -> HostChoice {
        let Some(until) = self.patience(alloc, eligibility) else {
            return self.rank_hosts(alloc, eligibility);
        };
        self.timers.set(Timer::Patience(alloc.id), until);
        let allowed = Arc::new(eligibility.physical.clone());
        alloc.pending_mut().into_iter().for_each(|pending| pending.kept_to = Some(allowed.clone()));
        HostChoice { allowed, preferred: None }
    }

    /// Until when the job should be kept to qualified hosts, if at all.
    fn patience(&mut self, alloc: &mut Allocation, eligibility: &Eligibility) -> Option<Time> {
        let (most, wanted, now) = (self.config.max_patience, units(alloc.demand.shape), self.now);
        let place = self.placeholders.pending.range(..alloc.turn()).take(NEXT_PLACEHOLDERS).count();
        let has_choice = place < NEXT_PLACEHOLDERS
            && !most.is_zero()
            && alloc.demand.purpose == Purpose::Payload
            && eligibility.may_need_vms()
            && !eligibility.physical.is_empty()
            && self.free_units(alloc, &eligibility.physical, wanted) < wanted;
        if !has_choice {
            return None;
        }
        self.extend_overdue();
        let qualified_at = self.when_free(alloc, &eligibility.physical)?;
        // Waiting idles the cores of the jobs behind too, whereas VMs slow only this job's cores.
        let idle = self.idle_units(alloc, eligibility);
        let worth =
            scaled(self.cost_of_vms(alloc, eligibility), wanted as f64 / idle.max(wanted) as f64);
        if idle < wanted {
            // The scheduler must know before the other hosts come free, and not after.
            let wait = qualified_at - self.when_free(alloc, &eligibility.allowed)?;
            return (wait < worth.min(most)).then(|| now + most);
        }
        if qualified_at - now >= worth.min(most) {
            return None;
        }
        let passed = alloc.pending_mut()?.passed_over.get_or_insert(PassedOver {
            first: now,
            at_this_place: now,
            place,
        });
        if place < passed.place {
            (passed.at_this_place, passed.place) = (now, place);
        }
        Some((passed.at_this_place + worth).min(passed.first + most)).filter(|until| now < *until)
    }

    /// How much is free that the job, and those behind it, could use.
    fn idle_units(&self, alloc: &Allocation, eligibility: &Eligibility) -> u64 {
        let shape = alloc.demand.shape;
        let turns = self.placeholders.pending.range(alloc.turn()..).take(MAX_LOOKED_AT);
        let behind = turns.filter_map(|turn| self.allocation(turn.id));
        let cores: u64 = behind.map(|next| next.demand.shape.total_cores()).sum();
        let usable = units(shape) + cores / u64::from(shape.least_per_host().max(1));
        self.free_units(alloc, &eligibility.allowed, usable)
    }

    /// How many of a job's nodes or cores these hosts have free, counted up to `enough`.
    fn free_units(&self, alloc: &Allocation, hosts: &HostSet, enough: u64) -> u64 {
        let roomy = self.cluster.likely_to_fit(alloc.demand.shape.least_per_host());
        let mut free = 0;
        let _ = hosts.common(roomy).any(|host| {
            free += self.free_room(&alloc.demand, host);
            free >= enough
        });
        free.min(enough)
    }

    /// By how much VMs would put off the job's end.
    fn cost_of_vms(&self, alloc: &Allocation, eligibility: &Eligibility) -> Duration {
        let costs = &self.config.costs;
        let run = self.cluster.run_times.run_time(&alloc.demand).unwrap_or_default();
        let others = eligibility.allowed.without(&eligibility.physical);
        let is_warm =
            others.common(self.pool.hosts_with_os(alloc.demand.needs.os.as_ref())).next().is_some();
        let obtained = if is_warm { Obtained::Saved } else { Obtained::Cold };
        let kind = others.iter().next().and_then(|host| self.vm_kind(alloc, host, 1));
        let usage = kind.and_then(|kind| self.usage.images.get(&kind.image));
        let obtaining = usage.map_or(costs.boot, |usage| usage.cost(obtained, costs));
        scaled(run, costs.vm_slowdown - 1.0).saturating_add(obtaining)
    }

    /// When these hosts should have room for the job, if that can be foreseen.
    fn when_free(&self, alloc: &Allocation, hosts: &HostSet) -> Option<Time> {
        let (demand, wanted) = (&alloc.demand, units(alloc.demand.shape));
        let mut free = self.free_units(alloc, hosts, wanted);
        let mut freed: FxHashMap<HostId, u32> = FxHashMap::default();
        let mut ends = self.cluster.run_times.ends().take(MAX_LOOKED_AT);
        let enough = ends.find(|(_, id)| {
            let shares = self.allocation(*id).into_iter().flat_map(|other| other.kept_shares());
            for share in shares.filter(|share| hosts.contains(share.host)) {
                let host = self.cluster.host(share.host);
                let Some(listing) = &host.listing else { continue };
                let cores = freed.entry(share.host).or_insert(host.free_cores());
                let before = room(listing, *cores, demand);
                *cores += share.cores;
                free += room(listing, *cores, demand) - before;
            }
            free >= wanted
        });
        enough.map(|(end, _)| end)
    }
}
