//! Keeps a job to qualified hosts while waiting for them costs less than running it in VMs.
//!
//! Only our own allocations are known, so a job never waits for hosts that others' jobs have.

use std::sync::Arc;
use std::time::Duration;

use topcluster_model::Obtained;

use super::forecast::MAX_LOOKED_AT;
use crate::allocation::PassedOver;
use crate::hosts::{Eligibility, scaled, units};
use crate::timer::Timer;
use crate::{Allocation, AllocationState, Ending, Engine, HostChoice, Purpose, Time};

/// Only so many at the head of the queue wait, since only they are revised at every change.
const NEXT_PLACEHOLDERS: usize = 4;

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
                    let ran = (now - started).as_secs_f64() / slowdown;
                    run_times.learn(&demand.owner, ran, asked, now);
                }
            }
            _ => {}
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
        if let Some(passed) = alloc.pending_mut()?.passed_over.as_mut() {
            let idled = scaled(now - passed.counted, std::mem::take(&mut passed.idle_units) as f64);
            let earlier = if place < passed.place {
                Duration::ZERO
            } else {
                passed.idled.saturating_add(idled)
            };
            (passed.idled, passed.counted, passed.place) = (earlier, now, place);
        }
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
        // Waiting idles the cores of the jobs behind too, whereas VMs slow only this job's cores.
        let usable = self.usable_units(alloc);
        let wait = self.foresee_wait(alloc, eligibility, usable)?;
        let loss = scaled(self.cost_of_vms(alloc, eligibility), wanted as f64);
        if wait.idle >= loss || wait.until - wait.from >= most {
            return None;
        }
        let idle = self.free_units(alloc, &eligibility.allowed, usable);
        if idle < wanted {
            // The scheduler must know before the other hosts come free, and not after.
            return Some(now + most);
        }
        // The forecast may be wrong again and again, so what has been lost already has the same bound.
        let first =
            PassedOver { first: now, place, idled: Duration::ZERO, counted: now, idle_units: 0 };
        let passed = alloc.pending_mut()?.passed_over.get_or_insert(first);
        passed.idle_units = idle;
        let worth = scaled(loss.saturating_sub(passed.idled), 1.0 / idle as f64);
        Some((now + worth).min(passed.first + most)).filter(|until| now < *until)
    }

    /// How many of the job's nodes or cores it and those behind it could fill.
    fn usable_units(&self, alloc: &Allocation) -> u64 {
        let shape = alloc.demand.shape;
        let turns = self.placeholders.pending.range(alloc.turn()..).take(MAX_LOOKED_AT);
        let behind = turns.filter_map(|turn| self.allocation(turn.id));
        let cores: u64 = behind.map(|next| next.demand.shape.total_cores()).sum();
        units(shape) + cores / u64::from(shape.least_per_host().max(1))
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
}
