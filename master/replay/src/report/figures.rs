//! The report's charts.

use topcluster_chart::{Axis, BarChart, Bars, Line, LineChart};

use crate::model::Model;
use crate::outcome::Outcome;
use crate::results::{ModelResult, Results, SweepPoint};
use crate::statistics::ratio;
use crate::summary::{Metrics, Spread, Summary};
use crate::tables::unit_for;
use crate::trace::TraceJob;

/// The number of points on a curve, which is about one for each pixel.
const STEPS: u32 = 500;

/// A series without a model holds the waits that the log records.
pub(super) fn name(model: Option<Model>) -> String {
    model.map_or("recorded".into(), |model| model.to_string())
}

fn line(model: Option<Model>, points: impl IntoIterator<Item = (f64, f64)>) -> Line {
    let line = Line::new(name(model), points);
    match model {
        Some(Model::Hybrid) => line.coloured(0),
        Some(Model::Virtual) => line.coloured(1),
        Some(Model::Live) => line.coloured(2),
        Some(Model::Paper) => line.coloured(3),
        Some(Model::Resumable) => line.coloured(4),
        Some(Model::Physical) => line.coloured(5),
        Some(Model::Ideal) => line.coloured(6).dashed(),
        None => line.coloured(2).dashed(),
    }
}

/// An axis in the unit that suits the largest value, and that unit in seconds.
fn time_axis(label: &str, values: impl IntoIterator<Item = f64>) -> (Axis, f64) {
    let (unit, name) = unit_for(values.into_iter().fold(0.0, f64::max));
    (Axis::new(format!("{label} ({name})")), unit)
}

fn completed<'a>(
    results: &'a Results,
    result: &'a ModelResult,
) -> impl Iterator<Item = (&'a TraceJob, &'a Outcome)> + Clone {
    results
        .trace
        .jobs
        .iter()
        .zip(result.compared_outcomes())
        .filter(|(_, outcome)| outcome.is_completed())
}

/// One of a summary's times, in seconds.
#[derive(Clone, Copy)]
pub(super) struct Measure {
    name: &'static str,
    mean: fn(&Metrics) -> f64,
    spread: fn(&Metrics<Spread>) -> Spread,
}

pub(super) const MAKESPAN: Measure =
    Measure { name: "Makespan", mean: |it| it.makespan_s, spread: |it| it.makespan_s };
pub(super) const MEAN_WAIT: Measure =
    Measure { name: "Mean wait", mean: |it| it.mean_wait_s, spread: |it| it.mean_wait_s };
pub(super) const PREPARATION: Measure =
    Measure { name: "Preparation", mean: |it| it.preparation_s, spread: |it| it.preparation_s };

impl Measure {
    fn bars(self, name: String, unit: f64, of: &[&Summary]) -> Bars {
        let spreads = of.iter().map(|summary| (self.spread)(&summary.spread));
        Bars::new(name, of.iter().map(|summary| (self.mean)(&summary.mean) / unit))
            .with_ranges(spreads.map(|spread| (spread.min / unit, spread.max / unit)))
    }

    pub(super) fn by_model(self, results: &Results) -> BarChart {
        let summaries: Vec<_> = results.models.iter().map(ModelResult::compared).collect();
        let (axis, unit) = time_axis(self.name, summaries.iter().map(|it| (self.mean)(&it.mean)));
        let models = results.models.iter().map(|result| result.model.to_string());
        BarChart::new(self.name, "", models, axis).bars(self.bars(String::new(), unit, &summaries))
    }

    /// The policies stand side by side, for each combination of the other settings.
    pub(super) fn by_setting(self, result: &ModelResult) -> BarChart {
        let sizes = |point: &SweepPoint| {
            let entries = point.setting.entries().into_iter().filter(|(key, _)| *key != "policy");
            let (keys, values): (Vec<_>, Vec<_>) = entries.unzip();
            (keys.join(" / "), values.join(" / "))
        };
        let groups = result.sweep.chunk_by(|a, b| sizes(a) == sizes(b));
        let (keys, categories): (Vec<_>, Vec<_>) = groups.clone().map(|it| sizes(&it[0])).unzip();
        let means = result.sweep.iter().map(|point| (self.mean)(&point.summary.mean));
        let (axis, unit) = time_axis(self.name, means);
        let title = format!("{} under {}", self.name, result.model);
        let chart =
            BarChart::new(title, keys.into_iter().next().unwrap_or_default(), categories, axis);
        groups.clone().take(1).flatten().enumerate().fold(chart, |chart, (position, point)| {
            let policy = point.setting.policy.map(|policy| policy.to_string()).unwrap_or_default();
            let points = groups.clone().filter_map(|group| group.get(position));
            chart.bars(self.bars(policy, unit, &Vec::from_iter(points.map(|point| &point.summary))))
        })
    }
}

/// A curve for each model over time, from the values that `curve` gives for a step length.
fn over_time(
    results: &Results,
    title: &str,
    y: Axis,
    curve: impl Fn(&ModelResult, f64) -> Vec<f64>,
) -> LineChart {
    let end = |result| completed(results, result).map(|(_, it)| it.ended).fold(0.0, f64::max);
    let (x, unit) = time_axis("Time", results.models.iter().map(end));
    results.models.iter().fold(LineChart::new(title, x, y), |chart, result| {
        let step = end(result) / f64::from(STEPS);
        let times = (0..=STEPS).map(|index| f64::from(index) * step / unit);
        chart.line(line(Some(result.model), times.zip(curve(result, step))))
    })
}

/// At each step of `step` seconds, the sum of the changes that have happened by then.
fn sums(step: f64, changes: impl Iterator<Item = (f64, f64)>) -> Vec<f64> {
    let mut added = vec![0.0; STEPS as usize + 1];
    for (time, change) in changes {
        added[(ratio(time, step).ceil() as usize).min(STEPS as usize)] += change;
    }
    running_sum(added).collect()
}

fn running_sum(values: impl IntoIterator<Item = f64>) -> impl Iterator<Item = f64> {
    values.into_iter().scan(0.0, |sum, value| {
        *sum += value;
        Some(*sum)
    })
}

pub(super) fn throughput(results: &Results) -> LineChart {
    over_time(results, "Throughput", Axis::new("Jobs finished").whole(), |result, step| {
        sums(step, completed(results, result).map(|(_, outcome)| (outcome.ended, 1.0)))
    })
}

pub(super) fn queue_length(results: &Results) -> LineChart {
    over_time(results, "Queue", Axis::new("Jobs waiting").whole(), |result, step| {
        let outcomes = completed(results, result).map(|(_, outcome)| outcome);
        sums(step, outcomes.flat_map(|it| [(it.submitted, 1.0), (it.started, -1.0)]))
    })
}

pub(super) fn utilization(results: &Results) -> LineChart {
    let cores = results.scenario.cores() as f64;
    let work = |job: &TraceJob| job.work() / cores;
    let (y, unit) = time_axis("Work done", [results.trace.jobs.iter().map(work).sum()]);
    over_time(results, "Accumulated utilisation", y, |result, step| {
        let changes = completed(results, result).flat_map(|(job, outcome)| {
            let rate = ratio(work(job), outcome.ended - outcome.started) / unit;
            [(outcome.started, rate), (outcome.ended, -rate)]
        });
        // Each change of rate at time t has added `change * (now - t)` by now.
        let offsets = sums(step, changes.clone().map(|(time, change)| (time, time * change)));
        let at_steps = (0..).zip(sums(step, changes).into_iter().zip(offsets));
        let done = |(index, (rate, offset))| f64::from(index) * step * rate - offset;
        at_steps.map(done).map(|work: f64| work.max(0.0)).collect()
    })
}

pub(super) fn accumulated_wait(results: &Results) -> LineChart {
    let waits = |result| completed(results, result).map(|(_, outcome)| outcome.wait());
    let (y, unit) = time_axis("Waiting", results.models.iter().map(|it| waits(it).sum()));
    let chart = LineChart::new("Accumulated waiting", Axis::new("Jobs").whole(), y);
    results.models.iter().fold(chart, |chart, result| {
        let sums = running_sum(waits(result)).map(|sum| sum / unit);
        chart.line(line(Some(result.model), (1..).map(f64::from).zip(sums)))
    })
}

/// A series' name, its colour, and a test for the jobs that belong to it.
type Kind = (&'static str, usize, fn(&Outcome) -> bool);

fn by_job(
    result: &ModelResult,
    title: &str,
    time: fn(&Outcome) -> f64,
    kinds: &[Kind],
) -> LineChart {
    let jobs = (1..).map(f64::from).zip(&result.outcomes).filter(|(_, it)| it.is_completed());
    let chart = LineChart::new(title, Axis::new("Job").whole(), Axis::new("Seconds"));
    kinds.iter().fold(chart, |chart, &(name, colour, is_of_kind)| {
        let dots = jobs.clone().filter(|(_, it)| is_of_kind(it)).map(|(at, it)| (at, time(it)));
        chart.line(Line::new(name, dots).as_dots().coloured(colour))
    })
}

pub(super) fn obtaining(result: &ModelResult) -> LineChart {
    let kinds: [Kind; 3] = [
        ("bare metal", 6, |job| job.vms == 0),
        ("from the pool", 2, |job| job.vms > 0 && job.warm_vms == job.vms),
        ("booted", 5, |job| job.warm_vms < job.vms),
    ];
    by_job(result, "Obtaining VMs", Outcome::obtaining, &kinds)
}

pub(super) fn deploying(result: &ModelResult) -> LineChart {
    let kinds: [Kind; 2] = [
        ("nothing to install", 6, |job| job.installs == 0),
        ("installed", 5, |job| job.installs > 0),
    ];
    by_job(result, "Deploying applications", Outcome::deploying, &kinds)
}

/// Each series' waits must be sorted.
pub(super) fn wait_distribution(series: &[(Option<Model>, Vec<f64>)]) -> LineChart {
    let x = Axis::new("Wait (s)").logarithmic();
    let chart =
        LineChart::new("Distribution of waits", x, Axis::new("Jobs that waited no longer (%)"));
    series.iter().fold(chart, |chart, (model, waits)| {
        let share = |count: usize| ratio(count as f64, waits.len() as f64) * 100.0;
        // The axis begins at a second, with all jobs that started within it.
        let prompt = waits.partition_point(|wait| *wait <= 1.0);
        let later = waits.iter().enumerate().skip(prompt).map(|(at, wait)| (*wait, share(at + 1)));
        chart.line(line(*model, std::iter::once((1.0, share(prompt))).chain(later)).in_steps())
    })
}
