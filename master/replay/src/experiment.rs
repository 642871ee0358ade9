//! Every model, sweep point and seed of a scenario, run on all cores and summed up.
//!
//! A model that ran jobs which another skipped is then run again without those.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use itertools::{Itertools, iproduct};

use crate::breakdown::Breakdown;
use crate::common::{Common, LeftOut, Tally};
use crate::error::ReplayError;
use crate::mapping::Mapping;
use crate::model::Model;
use crate::results::{ModelResult, Results, SweepPoint};
use crate::run::{Simulated, simulate};
use crate::scenario::{Cache, Scenario, Setting};
use crate::setup::Setup;
use crate::statistics::{mean, mean_of_any};
use crate::summary::{Sample, Summary};
use crate::trace::Trace;
use crate::workload::Requirements;

struct Experiment<'a> {
    trace: &'a Trace,
    scenario: &'a Scenario,
    mapping: &'a Mapping,
    seeds: Vec<u32>,
}

struct Finished {
    sample: Sample,
    /// Empty for a point of a sweep.
    tally: Tally,
    /// Empty but for the first seed with the scenario's own cache.
    shown: Simulated,
}

/// `progress` is called with the number of finished simulations and their total.
pub fn replay(
    trace: Trace,
    scenario: Scenario,
    progress: impl Fn(usize, usize) + Sync,
) -> Result<Results, ReplayError> {
    let mapping = Mapping::new(&trace, &scenario)?;
    let (trace, seeds) = (trace.fitted_to(&scenario)?, scenario.seeds());
    let requirements = Requirements::draw(&trace, &scenario, &mapping, seeds[0]);
    let experiment = Experiment { trace: &trace, scenario: &scenario, mapping: &mapping, seeds };
    let models = experiment.results(&requirements, &progress)?;
    Ok(Results { trace, models, scenario, mapping, requirements })
}

impl Experiment<'_> {
    fn settings(&self, model: Model) -> Vec<Setting> {
        let models = self.scenario.models();
        let swept = [Model::Hybrid, Model::Virtual].into_iter().find(|it| models.contains(it));
        if Some(model) == swept { self.scenario.settings() } else { Vec::new() }
    }

    /// Each model with the scenario's own cache, and then the other points of the sweep.
    fn variants(&self) -> Vec<(Model, Cache)> {
        let (models, own) = (self.scenario.models(), &self.scenario.cache);
        let mut variants = Vec::from_iter(models.iter().map(|model| (*model, own.clone())));
        for model in models {
            for variant in self.settings(model).iter().map(|it| (model, it.applied_to(own))) {
                if !variants.contains(&variant) {
                    variants.push(variant);
                }
            }
        }
        variants
    }

    fn run(
        &self,
        (model, cache): &(Model, Cache),
        seed: u32,
        left_out: Option<&LeftOut>,
    ) -> Result<Finished, ReplayError> {
        let Self { trace, scenario, mapping, .. } = *self;
        let requirements = &Requirements::draw(trace, scenario, mapping, seed);
        let setup = Setup { trace, scenario, requirements, cache, model: *model, seed };
        let simulated = simulate(setup, |job| left_out.is_none_or(|it| !it.has(&setup, job)))?;
        let is_own = *cache == scenario.cache;
        Ok(Finished {
            sample: Sample::new(trace, &simulated.outcomes, scenario.cores()),
            tally: Tally::new(&setup, if is_own { &simulated.outcomes } else { &[] }),
            shown: if is_own && seed == self.seeds[0] { simulated } else { Simulated::default() },
        })
    }

    fn summary<'a>(&self, runs: impl IntoIterator<Item = &'a Finished>) -> Summary {
        Summary::new(self.trace, &Vec::from_iter(runs.into_iter().map(|run| run.sample.clone())))
    }

    fn results(
        &self,
        requirements: &Requirements,
        progress: &(impl Fn(usize, usize) + Sync),
    ) -> Result<Vec<ModelResult>, ReplayError> {
        let Self { trace, scenario, mapping, ref seeds } = *self;
        let (variants, models) = (self.variants(), scenario.models());
        let tasks = Vec::from_iter(iproduct!(&variants, seeds));
        let finished =
            in_parallel(&tasks, progress, |&(variant, seed)| self.run(variant, *seed, None));
        let mut finished: Vec<_> = finished.try_collect()?;
        let own = &finished[..models.len() * seeds.len()];
        let later = |done, all| progress(tasks.len() + done, tasks.len() + all);
        let commons = self.on_common_jobs(&variants, own, later)?;
        let recorded_mean_wait_s =
            mean_of_any(trace.jobs.iter().filter_map(|job| job.recorded_wait));
        let mut results = Vec::new();
        for (at, (model, common)) in models.into_iter().zip(commons).enumerate() {
            let shown = std::mem::take(&mut finished[at * seeds.len()].shown);
            let summary = |at: usize| self.summary(&finished[at * seeds.len()..][..seeds.len()]);
            let point = |setting: Setting| {
                let variant = (model, setting.applied_to(&scenario.cache));
                let at = variants.iter().position(|other| *other == variant).unwrap_or(at);
                SweepPoint { setting, summary: summary(at) }
            };
            results.push(ModelResult {
                model,
                summary: summary(at),
                common: Some(common),
                breakdown: Breakdown::new(trace, scenario, mapping, requirements, &shown),
                recorded_mean_wait_s,
                costs: None,
                sweep: self.settings(model).into_iter().map(point).collect(),
                outcomes: shown.outcomes,
            });
        }
        Ok(results)
    }

    /// `own` has each model's runs with all jobs, seed after seed.
    fn on_common_jobs(
        &self,
        variants: &[(Model, Cache)],
        own: &[Finished],
        progress: impl Fn(usize, usize) + Sync,
    ) -> Result<Vec<Common>, ReplayError> {
        let seeds = self.seeds.len();
        let of_seed = |seed| own.iter().skip(seed).step_by(seeds).map(|run| &run.tally);
        let left_out = Vec::from_iter((0..seeds).map(|seed| LeftOut::of(of_seed(seed))));
        let tasks = (0..own.len()).filter(|at| own[*at].tally.ran_any(&left_out[at % seeds]));
        let tasks = Vec::from_iter(tasks);
        let finished = in_parallel(&tasks, progress, |at| {
            self.run(&variants[at / seeds], self.seeds[at % seeds], Some(&left_out[at % seeds]))
        });
        let mut again = Vec::from_iter(own.iter().map(|_| None));
        for (at, run) in tasks.iter().zip(finished) {
            again[*at] = Some(run?);
        }
        let commons = own.chunks(seeds).zip(again.chunks_mut(seeds)).map(|(own, again)| {
            let runs = own.iter().zip(&*again).map(|(own, again)| again.as_ref().unwrap_or(own));
            let waits = own.iter().zip(&left_out).map(|(run, it)| run.tally.mean_wait_without(it));
            Common {
                summary: self.summary(runs),
                mean_wait_among_all_s: mean(waits),
                outcomes: again[0].take().map(|run| run.shown.outcomes),
            }
        });
        Ok(commons.collect())
    }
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
