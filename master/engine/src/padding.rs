//! What a hold asks for beyond the job's own time and memory, so that a VM and an installation take
//! nothing from the job.
//!
//! The limits that apply to a job are known only to the scheduler: they come from its accounts, its
//! reservations and the site's plug-ins. So a hold is padded first, and is submitted again without
//! the padding if the scheduler refuses it or keeps it pending at a limit.

use std::time::Duration;

use crate::site::Eligibility;
use crate::{Action, Demand, Engine, Job, Padding, Phase};

impl Engine {
    /// Per node or per core, as the job counts it.
    pub(crate) fn payload_memory_mib(&self, demand: &Demand) -> u64 {
        let per_core = self.default_memory_per_core_mib(demand);
        demand.memory_mib.unwrap_or(per_core.saturating_mul(demand.cores_per_memory().into()))
    }

    /// What a job that names no memory has on each core, if its hold does not leave that to the
    /// scheduler.
    pub fn implied_memory_per_core_mib(&self, job: &Job) -> Option<u64> {
        let is_implied = job.demand.memory_mib.is_none() && job.attempt.hold.memory_mib.is_some();
        is_implied.then(|| self.default_memory_per_core_mib(&job.demand))
    }

    fn default_memory_per_core_mib(&self, demand: &Demand) -> u64 {
        let queues =
            self.site.queues_of(&demand.needs).find_map(|it| it.default_memory_per_core_mib);
        queues.unwrap_or(self.config.default_memory_per_core_mib)
    }

    /// Never so much that a host which could run the job is ruled out, or that it costs cores.
    pub(crate) fn hold_memory_mib(&self, job: &Job, eligibility: &Eligibility) -> Option<u64> {
        let (demand, config) = (&job.demand, &self.config);
        if !eligibility.may_need_vms() {
            return demand.memory_mib;
        }
        let own = self.payload_memory_mib(demand);
        // The cores that are sure to share a VM also share what it costs.
        let together = demand.open_shape.map_or(1, |open| open.least_per_host);
        let times = u64::from(together / demand.cores_per_memory().max(1)).max(1);
        let cores = together.max(demand.cores_per_memory());
        let guest = config.guest_memory_mib(own.saturating_mul(times), cores);
        let padded = match job.unpadded.memory {
            true => own,
            false => config.vm_footprint_mib(guest, cores).div_ceil(times),
        };
        let limits = self.site.queues_of(&demand.needs).filter_map(|it| it.max_memory_per_core_mib);
        let most = limits.min().map_or(u64::MAX, |each| {
            let of_its_cores = each.saturating_mul(demand.cores_per_memory().into());
            of_its_cores.max(demand.memory_mib.unwrap_or(0))
        });
        Some(padded.min(most).min(eligibility.least_memory_mib.unwrap_or(u64::MAX)))
    }

    pub(crate) fn hold_wall_time(&self, job: &Job, eligibility: &Eligibility) -> Option<Duration> {
        let (demand, own) = (&job.demand, job.demand.wall_time?);
        let starts_at_once = demand.needs.stack.is_empty() && !eligibility.may_need_vms();
        if job.unpadded.time || demand.is_batch_job && starts_at_once {
            return Some(own);
        }
        let apps = demand.needs.stack.iter().filter_map(|app| self.usage.apps.get(&app.digest));
        let builds = apps.map(|app| app.build_cost(&self.config.costs).saturating_mul(2));
        let padded = builds
            .chain([own, self.config.hold_padding])
            .fold(Duration::ZERO, Duration::saturating_add);
        Some(padded.min(self.site.max_wall_time(demand).unwrap_or(Duration::MAX)))
    }

    fn padding(&self, job: &Job) -> Padding {
        let hold = &job.attempt.hold;
        Padding {
            time: hold.wall_time > job.demand.wall_time,
            memory: hold.memory_mib > Some(self.payload_memory_mib(&job.demand)),
        }
    }

    /// What the job must do without after its hold met a limit, if padding may be the cause.
    pub(crate) fn unpadded_for_limit(&self, job: &Job, limited: Padding) -> Option<Padding> {
        let (padding, mut unpadded) = (self.padding(job), job.unpadded);
        unpadded.time |= limited.time && padding.time;
        unpadded.memory |= limited.memory && padding.memory;
        (unpadded != job.unpadded).then_some(unpadded)
    }

    /// A refusal may not say what was too much, so time goes first, then memory, and then both.
    pub(crate) fn unpadded_for_refusal(&self, job: &Job) -> Option<Padding> {
        match self.padding(job) {
            Padding { time: true, .. } => Some(Padding { time: true, ..job.unpadded }),
            Padding { memory: true, .. } => Some(Padding { time: false, memory: true }),
            _ => None,
        }
    }

    /// Gives back the time that preparing a batch job did not take. From then on the scheduler
    /// warns and ends the script as it would have under its own limit.
    pub(crate) fn trim_hold(&mut self, job: &Job) {
        let attempt = &job.attempt;
        if let (Some(id), Some(padded), Some(own), Some(started)) =
            (&attempt.hold_id, attempt.hold.wall_time, job.demand.wall_time, attempt.marks.started)
            && job.demand.is_batch_job
            && attempt.phase == Phase::Running
            && padded > own
        {
            let (attempt, id) = (attempt.id, id.clone());
            self.act(Action::TrimHold { attempt, id, padded, end: started + own });
        }
    }
}
