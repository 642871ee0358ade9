//! A run's figures, and their mean and spread over several seeds.

use serde::Serialize;

use crate::account::Account;
use crate::outcome::{Fate, Outcome};
use crate::skip::{Skip, Skipped};
use crate::statistics::{mean, quantile, ratio};
use crate::trace::Trace;

/// Figures over the jobs that completed.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Metrics<T = f64> {
    pub makespan_s: T,
    pub mean_wait_s: T,
    pub p95_wait_s: T,
    /// The trace's core-seconds divided by the site's. Preparation and slowdown do not count as
    /// use.
    pub utilization: T,
    pub jobs_per_hour: T,
    /// Obtaining VMs and deploying applications, summed over the jobs.
    pub preparation_s: T,
    /// The preparation time, divided by the time that the jobs ran.
    pub preparation_share: T,
    /// The share of jobs that had a VM.
    pub virtual_share: T,
    /// The share of VMs that came from the pool.
    pub warm_vm_share: T,
    /// The share of nodes that had nothing to install.
    pub equipped_share: T,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Spread {
    pub min: f64,
    pub max: f64,
    /// The sample's standard deviation.
    pub deviation: f64,
}

/// Means over the seeds. Counts are rounded.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub jobs: u64,
    pub skipped: u64,
    pub skipped_by_reason: Skipped,
    /// The share of the replayed core-seconds that was skipped for want of suitable hosts.
    pub skipped_work_share: f64,
    pub failed: u64,
    /// Attempts that the site's failures ended.
    pub restarts: u64,
    pub checkpoints: u64,
    #[serde(flatten)]
    pub mean: Metrics,
    pub account: Account,
    pub seeds: usize,
    pub spread: Metrics<Spread>,
}

/// One seed's result.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    metrics: Metrics,
    account: Account,
    refused: f64,
    refused_work_share: f64,
    failed: f64,
    restarts: f64,
    checkpoints: f64,
}

impl Sample {
    pub(crate) fn new(trace: &Trace, outcomes: &[Outcome], cores: u64) -> Self {
        let completed = outcomes.iter().filter(|outcome| outcome.is_completed());
        let sum = |part: fn(&Outcome) -> f64| completed.clone().fold(0.0, |sum, it| sum + part(it));
        let count = |fate| outcomes.iter().filter(|outcome| outcome.fate == fate).count() as f64;
        let first =
            outcomes.iter().find(|it| it.fate != Fate::Refused).map_or(0.0, |it| it.submitted);
        let makespan_s =
            completed.clone().map(|outcome| outcome.ended).fold(first, f64::max) - first;
        let ran = trace.jobs.iter().zip(outcomes).filter(|(_, outcome)| outcome.is_completed());
        let work: f64 = ran.fold(0.0, |sum, (job, _)| sum + job.work());
        let refused = trace.jobs.iter().zip(outcomes).filter(|(_, it)| it.fate == Fate::Refused);
        let refused_work = refused.fold(0.0, |sum, (job, _)| sum + job.work());
        let (jobs, preparation_s) = (count(Fate::Completed), sum(|it| it.deployed - it.bound));
        let mut waits: Vec<_> = completed.clone().map(Outcome::wait).collect();
        let equipped = sum(|it| (it.nodes - it.installs).into());
        let metrics = Metrics {
            makespan_s,
            mean_wait_s: ratio(sum(Outcome::wait), jobs),
            p95_wait_s: quantile(&mut waits, 0.95),
            utilization: ratio(work, cores as f64 * makespan_s),
            jobs_per_hour: ratio(jobs * 3600.0, makespan_s),
            preparation_s,
            preparation_share: ratio(
                preparation_s,
                sum(|it| it.earlier_run + it.ended - it.started),
            ),
            virtual_share: ratio(sum(|it| it.vms.min(1).into()), jobs),
            warm_vm_share: ratio(sum(|it| it.warm_vms.into()), sum(|it| it.vms.into())),
            equipped_share: ratio(equipped, sum(|it| it.nodes.into())),
        };
        let restarts = outcomes.iter().map(|it| f64::from(it.attempts.saturating_sub(1))).sum();
        let checkpoints = sum(|it| it.checkpoints.into());
        Self {
            metrics,
            account: Account::new(trace, outcomes, cores as f64, first, makespan_s),
            refused: count(Fate::Refused),
            refused_work_share: ratio(refused_work, trace.work()),
            failed: count(Fate::Failed),
            restarts,
            checkpoints,
        }
    }
}

impl<T> Metrics<T> {
    fn across(samples: &[Sample], combine: fn(Vec<f64>) -> T) -> Self {
        let of = |pick: fn(&Metrics) -> f64| {
            combine(samples.iter().map(|sample| pick(&sample.metrics)).collect())
        };
        Self {
            makespan_s: of(|run| run.makespan_s),
            mean_wait_s: of(|run| run.mean_wait_s),
            p95_wait_s: of(|run| run.p95_wait_s),
            utilization: of(|run| run.utilization),
            jobs_per_hour: of(|run| run.jobs_per_hour),
            preparation_s: of(|run| run.preparation_s),
            preparation_share: of(|run| run.preparation_share),
            virtual_share: of(|run| run.virtual_share),
            warm_vm_share: of(|run| run.warm_vm_share),
            equipped_share: of(|run| run.equipped_share),
        }
    }
}

impl Spread {
    fn of(values: Vec<f64>) -> Self {
        let (centre, count) = (mean(values.iter().copied()), values.len() as f64);
        let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
        let min = values.iter().copied().fold(centre, f64::min);
        let max = values.into_iter().fold(centre, f64::max);
        Self { min, max, deviation: ratio(squares, count - 1.0).sqrt() }
    }
}

impl Summary {
    pub(crate) fn new(trace: &Trace, samples: &[Sample]) -> Self {
        let count = |pick: fn(&Sample) -> f64| mean(samples.iter().map(pick)).round() as u64;
        let (refused, failed) = (count(|sample| sample.refused), count(|sample| sample.failed));
        let mut skipped_by_reason = trace.skipped.clone();
        skipped_by_reason.add(Skip::NoSuitableHosts, refused);
        Self {
            jobs: (trace.jobs.len() as u64).saturating_sub(refused + failed),
            skipped: skipped_by_reason.total(),
            skipped_by_reason,
            skipped_work_share: mean(samples.iter().map(|sample| sample.refused_work_share)),
            failed,
            restarts: count(|sample| sample.restarts),
            checkpoints: count(|sample| sample.checkpoints),
            mean: Metrics::across(samples, mean),
            account: Account::mean_of(&Vec::from_iter(samples.iter().map(|it| it.account))),
            seeds: samples.len(),
            spread: Metrics::across(samples, Spread::of),
        }
    }
}
