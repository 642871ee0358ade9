//! What a placeholder asks for beyond the job's own time and memory, so that a VM and an
//! installation take nothing from the job.
//!
//! The limits that apply to a job are known only to the scheduler: they come from its accounts, its
//! reservations and the site's plug-ins. So a placeholder is padded first, and is submitted again
//! without the padding if the scheduler refuses it or keeps it pending at a limit.

use std::time::Duration;

use crate::hosts::Eligibility;
use crate::{Allocation, Demand, Engine, Padding, SchedulerCall};

impl Engine {
    /// The payload's memory per node or per core, as the job counts it.
    pub(crate) fn payload_memory_mib(&self, demand: &Demand) -> u64 {
        let per_core = self.default_memory_per_core_mib(demand);
        demand.memory_mib.unwrap_or(per_core.saturating_mul(demand.cores_per_memory().into()))
    }

    /// What a job that names no memory has on each core, if its placeholder does not leave
    /// that to the scheduler.
    pub fn implied_memory_per_core_mib(&self, alloc: &Allocation) -> Option<u64> {
        let is_implied =
            alloc.demand.memory_mib.is_none() && alloc.placeholder.memory_mib.is_some();
        is_implied.then(|| self.default_memory_per_core_mib(&alloc.demand))
    }

    fn default_memory_per_core_mib(&self, demand: &Demand) -> u64 {
        let queues =
            self.cluster.queues_of(&demand.needs).find_map(|it| it.default_memory_per_core_mib);
        queues.unwrap_or(self.config.default_memory_per_core_mib)
    }

    /// The padding never rules out a host that could run the job, and never costs cores.
    pub(crate) fn placeholder_memory_mib(
        &self,
        alloc: &Allocation,
        eligibility: &Eligibility,
    ) -> Option<u64> {
        let (demand, config) = (&alloc.demand, &self.config);
        if !eligibility.may_need_vms() || demand.checkpoint().is_some() {
            return demand.memory_mib;
        }
        let own = self.payload_memory_mib(demand);
        // The cores that are sure to share a VM also share what it costs.
        let together = demand.open_shape.map_or(1, |open| open.least_per_host);
        let times = u64::from(together / demand.cores_per_memory().max(1)).max(1);
        let cores = together.max(demand.cores_per_memory());
        let guest = config.guest_memory_mib(own.saturating_mul(times), cores);
        let padded = match alloc.unpadded.memory {
            true => own,
            false => config.vm_footprint_mib(guest, cores).div_ceil(times),
        };
        let limits =
            self.cluster.queues_of(&demand.needs).filter_map(|it| it.max_memory_per_core_mib);
        let most = limits.min().map_or(u64::MAX, |each| {
            let of_its_cores = each.saturating_mul(demand.cores_per_memory().into());
            of_its_cores.max(demand.memory_mib.unwrap_or(0))
        });
        Some(padded.min(most).min(eligibility.least_memory_mib.unwrap_or(u64::MAX)))
    }

    pub(crate) fn placeholder_wall_time(
        &self,
        alloc: &Allocation,
        eligibility: &Eligibility,
    ) -> Option<Duration> {
        let (demand, own) = (&alloc.demand, alloc.demand.wall_time?);
        let starts_at_once = demand.needs.stack.is_empty() && !eligibility.may_need_vms();
        if alloc.unpadded.time || demand.is_batch_job && starts_at_once {
            return Some(own);
        }
        let apps = demand.needs.stack.iter().filter_map(|app| self.usage.apps.get(&app.digest));
        let builds = apps.map(|app| app.build_cost(&self.config.costs).saturating_mul(2));
        let padded = builds
            .chain([own, self.config.placeholder_padding])
            .fold(Duration::ZERO, Duration::saturating_add);
        Some(padded.min(self.cluster.max_wall_time(demand).unwrap_or(Duration::MAX)))
    }

    fn padding(&self, alloc: &Allocation) -> Padding {
        let placeholder = &alloc.placeholder;
        Padding {
            time: placeholder.wall_time > alloc.demand.wall_time,
            memory: placeholder.memory_mib > Some(self.payload_memory_mib(&alloc.demand)),
        }
    }

    /// What the job must do without after its placeholder met a limit, if padding may be the cause.
    pub(crate) fn unpadded_for_limit(
        &self,
        alloc: &Allocation,
        limited: Padding,
    ) -> Option<Padding> {
        let (padding, mut unpadded) = (self.padding(alloc), alloc.unpadded);
        unpadded.time |= limited.time && padding.time;
        unpadded.memory |= limited.memory && padding.memory;
        (unpadded != alloc.unpadded).then_some(unpadded)
    }

    /// A refusal may not say what was too much, so time goes first, then memory, and then both.
    pub(crate) fn unpadded_for_refusal(&self, alloc: &Allocation) -> Option<Padding> {
        match self.padding(alloc) {
            Padding { time: true, .. } => Some(Padding { time: true, ..alloc.unpadded }),
            Padding { memory: true, .. } => Some(Padding { time: false, memory: true }),
            _ => None,
        }
    }

    /// Gives back the time that preparing a batch job did not take. From then on the scheduler
    /// warns and ends the script as it would have under its own limit.
    pub(crate) fn trim_placeholder(&mut self, alloc: &Allocation) {
        let placeholder = &alloc.placeholder;
        if let (Some(id), Some(padded), Some(own), Some(started)) =
            (&placeholder.id, placeholder.wall_time, alloc.demand.wall_time, alloc.marks.started)
            && alloc.demand.is_batch_job
            && alloc.is_running()
            && padded > own
        {
            let (allocation, id) = (alloc.id, id.clone());
            self.call(SchedulerCall::Trim { allocation, id, padded, end: started + own });
        }
    }
}
