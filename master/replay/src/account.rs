//! Where a site's cores spent the makespan.

use serde::Serialize;

use crate::outcome::Outcome;
use crate::statistics::{mean, ratio};
use crate::trace::Trace;

/// Core-seconds divided by the site's cores, so that the parts add up to the makespan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Account {
    /// The run times that the log records.
    pub work_s: f64,
    /// From having hosts to the payload's start.
    pub preparation_s: f64,
    /// What jobs ran longer than in the log, on the cores of their VMs and on their other cores.
    pub slowdown_in_vms_s: f64,
    pub slowdown_beside_vms_s: f64,
    /// This is all the rest, and so it has the attempts that were lost too.
    pub idle_with_queue_s: f64,
    pub idle_without_queue_s: f64,
}

/// The periods in which no job waits for hosts: when each begins and ends, and how long the earlier ones last.
struct Lulls(Vec<(f64, f64, f64)>);

impl Lulls {
    /// The jobs must be in the order of their submission.
    fn between<'a>(jobs: impl Iterator<Item = &'a Outcome>, first: f64) -> Self {
        let (mut lulls, mut waited_until, mut sum) = (Vec::new(), first, 0.0);
        for job in jobs.filter(|job| job.bound > job.submitted) {
            if job.submitted > waited_until {
                lulls.push((waited_until, job.submitted, sum));
                sum += job.submitted - waited_until;
            }
            waited_until = waited_until.max(job.bound);
        }
        lulls.push((waited_until, f64::INFINITY, sum));
        Self(lulls)
    }

    fn seconds_before(&self, time: f64) -> f64 {
        let begun = &self.0[..self.0.partition_point(|(from, ..)| *from < time)];
        begun.last().map_or(0.0, |(from, until, earlier)| earlier + time.min(*until) - from)
    }
}

impl Account {
    /// `first` is when the makespan begins.
    pub(crate) fn new(
        trace: &Trace,
        outcomes: &[Outcome],
        site_cores: f64,
        first: f64,
        makespan_s: f64,
    ) -> Self {
        let ran = trace.jobs.iter().zip(outcomes).filter(|(_, outcome)| outcome.is_completed());
        let lulls = Lulls::between(ran.clone().map(|(_, outcome)| outcome), first);
        let idle_without_queue_s = lulls.seconds_before(first + makespan_s);
        let mut sum = Self { idle_without_queue_s, ..Self::default() };
        for (job, outcome) in ran {
            let share = ratio(job.cores.into(), site_cores);
            let in_vms = ratio(outcome.vm_cores.into(), site_cores).min(share);
            let longer = outcome.earlier_run + outcome.ended - outcome.started - job.run;
            sum.work_s += job.run * share;
            sum.preparation_s += (outcome.started - outcome.bound) * share;
            if outcome.vms > 0 {
                sum.slowdown_in_vms_s += longer * in_vms;
                sum.slowdown_beside_vms_s += longer * (share - in_vms);
            }
            let in_lulls =
                lulls.seconds_before(outcome.ended) - lulls.seconds_before(outcome.bound);
            sum.idle_without_queue_s -= in_lulls * share;
        }
        // Rounding must not leave a part below zero.
        sum.idle_without_queue_s = sum.idle_without_queue_s.max(0.0);
        sum.idle_with_queue_s = (makespan_s - sum.parts().iter().sum::<f64>()).max(0.0);
        sum
    }

    pub(crate) fn mean_of(accounts: &[Self]) -> Self {
        let of = |pick: fn(&Self) -> f64| mean(accounts.iter().map(pick));
        Self {
            work_s: of(|it| it.work_s),
            preparation_s: of(|it| it.preparation_s),
            slowdown_in_vms_s: of(|it| it.slowdown_in_vms_s),
            slowdown_beside_vms_s: of(|it| it.slowdown_beside_vms_s),
            idle_with_queue_s: of(|it| it.idle_with_queue_s),
            idle_without_queue_s: of(|it| it.idle_without_queue_s),
        }
    }

    pub(crate) const PARTS: [&str; 6] = [
        "Work",
        "Preparing",
        "Slowed in VMs",
        "Slowed beside VMs",
        "Idle, queue",
        "Idle, no queue",
    ];

    pub(crate) fn parts(&self) -> [f64; Self::PARTS.len()] {
        [
            self.work_s,
            self.preparation_s,
            self.slowdown_in_vms_s,
            self.slowdown_beside_vms_s,
            self.idle_with_queue_s,
            self.idle_without_queue_s,
        ]
    }
}
