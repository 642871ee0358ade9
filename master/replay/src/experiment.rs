//! Every model, sweep point and seed of a scenario, run on all cores and summed up.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::ReplayError;
use crate::model::Model;
use crate::results::{ModelResult, Results, SweepPoint};
use crate::run::simulate;
use crate::scenario::{Cache, Scenario, Setting};
use crate::setup::Setup;
use crate::statistics::mean_of_any;
use crate::summary::{Sample, Summary};
use crate::trace::Trace;
use crate::workload::Requirements;

/// `progress` is called with the number of finished simulations and their total.
pub fn replay(
    trace: Trace,
    scenario: Scenario,
    progress: impl Fn(usize, usize) + Sync,
) -> Result<Results, ReplayError> {
    let trace = trace.fitted_to(&scenario)?;
    let seeds = scenario.seeds();
    let swept =
        [Model::Hybrid, Model::Virtual].into_iter().find(|it| scenario.models().contains(it));
    let settings = |model| if Some(model) == swept { scenario.settings() } else { Vec::new() };
    let mut variants = Vec::new();
    for model in scenario.models() {
        let swept = settings(model).into_iter().map(|setting| setting.applied_to(&scenario.cache));
        for variant in std::iter::once(scenario.cache.clone()).chain(swept).map(|it| (model, it)) {
            if !variants.contains(&variant) {
                variants.push(variant);
            }
        }
    }
    let runs = variants.iter().flat_map(|variant| seeds.iter().map(move |&seed| (variant, seed)));
    let runs = Vec::from_iter(runs);
    let finished = in_parallel(&runs, progress, |&(&(model, ref cache), seed)| {
        let requirements = &Requirements::draw(&trace, &scenario, seed);
        let setup = Setup { trace: &trace, scenario: &scenario, requirements, cache, model, seed };
        let outcomes = simulate(setup)?;
        let is_shown = seed == seeds[0] && *cache == scenario.cache;
        Ok((Sample::new(&trace, &outcomes, scenario.cores()), is_shown.then_some(outcomes)))
    });
    let (samples, shown): (Vec<_>, Vec<_>) = finished.collect::<Result<_, ReplayError>>()?;
    let summary = |model, cache: Cache| {
        let variant = (model, cache);
        let position = variants.iter().position(|other| *other == variant).unwrap_or(0);
        Summary::new(&trace, &samples[position * seeds.len()..][..seeds.len()])
    };
    let recorded_mean_wait_s = mean_of_any(trace.jobs.iter().filter_map(|job| job.recorded_wait));
    let models = scenario.models().into_iter().zip(shown.into_iter().flatten());
    let models = models.map(|(model, outcomes)| {
        let point = |setting: Setting| SweepPoint {
            setting,
            summary: summary(model, setting.applied_to(&scenario.cache)),
        };
        let sweep = settings(model).into_iter().map(point).collect();
        let summary = summary(model, scenario.cache.clone());
        ModelResult { model, summary, recorded_mean_wait_s, costs: None, sweep, outcomes }
    });
    let (models, requirements) =
        (models.collect(), Requirements::draw(&trace, &scenario, seeds[0]));
    Ok(Results { trace, models, scenario, requirements })
}

/// The results are in the order of the tasks, however the threads shared them.
fn in_parallel<T: Sync, R: Send + Sync>(
    tasks: &[T],
    progress: impl Fn(usize, usize) + Sync,
    work: impl Fn(&T) -> R + Sync,
) -> impl Iterator<Item = R> {
    let results: Vec<_> = tasks.iter().map(|_| OnceLock::new()).collect();
    let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let worker = || {
        while let index = next.fetch_add(1, Ordering::Relaxed)
            && let Some(task) = tasks.get(index)
        {
            results[index].get_or_init(|| work(task));
            progress(done.fetch_add(1, Ordering::Relaxed) + 1, tasks.len());
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(tasks.len());
    progress(0, tasks.len());
    std::thread::scope(|scope| {
        for _ in 1..threads {
            scope.spawn(worker);
        }
        worker();
    });
    results.into_iter().filter_map(OnceLock::into_inner)
}
