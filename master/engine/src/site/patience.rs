//! Keeps a job to qualified hosts while waiting for them costs less than running it in VMs.
//!
//! Only our own holds are known, so a job never waits for hosts that the site's other jobs have.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::eligibility::{room, units};
use super::outlook::scaled;
use super::{Eligibility, HostChoice, HostId, HostSet};
use crate::timers::Timer;
use crate::{Engine, Job, Obtained, Phase, Purpose, Time};

/// Only holds this near the head of the queue wait, since only they are revised at every change.
const NEXT_HOLDS: usize = 4;
/// Pending holds, and running ones, that are looked at for one decision.
const MAX_LOOKED_AT: usize = 64;

/// When a job first passed over hosts that would have run it in VMs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PassedOver {
    ever: Time,
    /// From its present place in the queue. Earlier, those hosts were really for the jobs ahead.
    here: Time,
    place: usize,
}

impl Job {
    /// Whether its hold may not start in VMs for now.
    pub fn waits_for_qualified_hosts(&self) -> bool {
        let hold = &self.attempt.hold;
        let allowed = hold.hosts.as_ref().map(|hosts| &hosts.allowed);
        self.attempt.phase == Phase::Holding
            && hold.kept_to.is_some()
            && hold.kept_to.as_ref() == allowed
    }
}

impl Engine {
    pub(crate) fn choose_hosts(&mut self, job: &mut Job, eligibility: &Eligibility) -> HostChoice {
        let Some(until) = self.patience(job, eligibility) else {
            return self.rank_hosts(job, eligibility);
        };
        self.timers.set(Timer::Patience(job.id), until);
        let allowed = job.attempt.hold.kept_to.insert(Arc::new(eligibility.physical.clone()));
        HostChoice { allowed: allowed.clone(), preferred: None }
    }

    /// Until when the job should be kept to qualified hosts, if at all.
    fn patience(&mut self, job: &mut Job, eligibility: &Eligibility) -> Option<Time> {
        let (most, wanted, now) = (self.config.max_patience, units(job.demand.shape), self.now);
        let place = self.holds.pending.range(..job.turn()).take(NEXT_HOLDS).count();
        let has_choice = place < NEXT_HOLDS
            && !most.is_zero()
            && job.demand.purpose == Purpose::Payload
            && eligibility.may_need_vms()
            && !eligibility.physical.is_empty()
            && self.free_units(job, &eligibility.physical, wanted) < wanted;
        if !has_choice {
            return None;
        }
        self.extend_overdue();
        let qualified_at = self.when_free(job, &eligibility.physical)?;
        // All that it keeps idle waits with it, and only its own cores would be slowed.
        let idle = self.idle_units(job, eligibility);
        let worth =
            scaled(self.cost_of_vms(job, eligibility), wanted as f64 / idle.max(wanted) as f64);
        if idle < wanted {
            // The scheduler must know before the other hosts come free, and not after.
            let wait = qualified_at - self.when_free(job, &eligibility.allowed)?;
            return (wait < worth.min(most)).then(|| now + most);
        }
        if qualified_at - now >= worth.min(most) {
            return None;
        }
        let passed =
            job.attempt.hold.passed_over.get_or_insert(PassedOver { ever: now, here: now, place });
        if place < passed.place {
            (passed.here, passed.place) = (now, place);
        }
        Some((passed.here + worth).min(passed.ever + most)).filter(|until| now < *until)
    }

    /// How much is free that the job, and those behind it, could use.
    fn idle_units(&self, job: &Job, eligibility: &Eligibility) -> u64 {
        let shape = job.demand.shape;
        let turns = self.holds.pending.range(job.turn()..).take(MAX_LOOKED_AT);
        let behind = turns.filter_map(|turn| self.job(turn.job));
        let cores: u64 = behind.map(|next| next.demand.shape.total_cores()).sum();
        let usable = units(shape) + cores / u64::from(shape.least_per_host().max(1));
        self.free_units(job, &eligibility.allowed, usable)
    }

    /// How many of a job's nodes or cores these hosts have free, counted up to `enough`.
    fn free_units(&self, job: &Job, hosts: &HostSet, enough: u64) -> u64 {
        let roomy = self.site.likely_to_fit(job.demand.shape.least_per_host());
        let mut free = 0;
        let _ = hosts.common(roomy).any(|host| {
            free += self.free_room(&job.demand, host);
            free >= enough
        });
        free.min(enough)
    }

    /// By how much VMs would put off the job's end.
    fn cost_of_vms(&self, job: &Job, eligibility: &Eligibility) -> Duration {
        let costs = &self.config.costs;
        let run = self.site.outlook.run_time(&job.demand).unwrap_or_default();
        let others = eligibility.allowed.without(&eligibility.physical);
        let is_warm =
            others.common(self.pool.hosts_with_os(job.demand.needs.os.as_ref())).next().is_some();
        let obtained = if is_warm { Obtained::Saved } else { Obtained::Cold };
        let kind = others.iter().next().and_then(|host| self.vm_kind(job, host, 1));
        let usage = kind.and_then(|kind| self.usage.images.get(&kind.image));
        let obtaining = usage.map_or(costs.boot, |usage| usage.cost(obtained, costs));
        scaled(run, costs.vm_slowdown - 1.0).saturating_add(obtaining)
    }

    /// When these hosts should have room for the job. Nothing if that cannot be foreseen.
    fn when_free(&self, job: &Job, hosts: &HostSet) -> Option<Time> {
        let (demand, wanted) = (&job.demand, units(job.demand.shape));
        let mut free = self.free_units(job, hosts, wanted);
        let mut freed: FxHashMap<HostId, u32> = FxHashMap::default();
        let mut ends = self.site.outlook.ends().take(MAX_LOOKED_AT);
        let enough = ends.find(|(_, id)| {
            let shares = self.job(*id).into_iter().flat_map(|other| other.attempt.kept_shares());
            for share in shares.filter(|share| hosts.contains(share.host)) {
                let host = self.site.host(share.host);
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
