//! The results as rows of words and figures, for the terminal and the report alike.

use crate::account::Account;
use crate::model::Model;
use crate::results::{ModelResult, Results};
use crate::statistics::ratio;
use crate::summary::{Metrics, Spread, Summary};

/// Of a list that grows with the scenario. The JSON has all rows.
pub(crate) const MOST_ROWS: usize = 15;

pub struct Table {
    pub caption: Option<String>,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// So many of the first columns have words, and the others figures.
    pub(crate) labels: usize,
}

impl Table {
    pub(crate) fn new(
        header: impl IntoIterator<Item = impl ToString>,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        let header = header.into_iter().map(|name| name.to_string()).collect();
        Self { caption: None, header, rows: rows.into_iter().collect(), labels: 1 }
    }
}

/// Formats a time with three digits, in the unit that suits it.
pub(crate) fn time_span(seconds: f64) -> String {
    let (unit, name) = unit_for(seconds);
    format!("{} {name}", three_digits(seconds / unit))
}

pub(crate) fn unit_for(seconds: f64) -> (f64, &'static str) {
    [(3.0 * 86_400.0, 86_400.0, "d"), (7200.0, 3600.0, "h"), (600.0, 60.0, "min")]
        .into_iter()
        .find(|(from, ..)| seconds >= *from)
        .map_or((1.0, "s"), |(_, unit, name)| (unit, name))
}

fn three_digits(value: f64) -> String {
    let decimals =
        if value == 0.0 { 0 } else { usize::from(value < 100.0) + usize::from(value < 10.0) };
    format!("{value:.decimals$}")
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

pub(crate) fn change(value: f64, base: f64) -> String {
    format!("{:+.1}%", (ratio(value, base) - 1.0) * 100.0)
}

pub(crate) fn with_spread(seconds: f64, spread: Spread) -> String {
    let (unit, name) = unit_for(seconds);
    let mean = three_digits(seconds / unit);
    let decimals = mean.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    match spread.deviation > seconds * 1e-9 {
        true => format!("{mean} ± {:.decimals$} {name}", spread.deviation / unit),
        false => format!("{mean} {name}"),
    }
}

const FIGURES: [&str; 9] = [
    "Jobs",
    "Makespan",
    "Mean wait",
    "95% wait",
    "Utilisation",
    "Preparation",
    "Of run time",
    "In VMs",
    "Warm VMs",
];

fn figures(Summary { jobs, mean, spread, .. }: &Summary) -> [String; FIGURES.len()] {
    let has_vms = mean.virtual_share > 0.0;
    [
        jobs.to_string(),
        with_spread(mean.makespan_s, spread.makespan_s),
        with_spread(mean.mean_wait_s, spread.mean_wait_s),
        time_span(mean.p95_wait_s),
        percent(mean.utilization),
        with_spread(mean.preparation_s, spread.preparation_s),
        percent(mean.preparation_share),
        percent(mean.virtual_share),
        if has_vms { percent(mean.warm_vm_share) } else { "-".into() },
    ]
}

fn summary_table<'a>(
    keys: &[&str],
    rows: impl Iterator<Item = (Vec<String>, &'a Summary)>,
) -> Table {
    let row = |(labels, summary): (Vec<String>, _)| [labels, figures(summary).into()].concat();
    Table::new(keys.iter().chain(&FIGURES), rows.map(row))
}

impl Results {
    pub fn model_table(&self) -> Table {
        let rows = self.models.iter().map(|it| (vec![it.model.to_string()], &it.summary));
        let caption =
            self.common_jobs().map(|_| "Each model with all the jobs that it can run".into());
        Table { caption, ..summary_table(&["Model"], rows) }
    }

    /// How `hybrid` fares against each other model, on the same jobs.
    pub fn margin_table(&self) -> Option<Table> {
        let Summary { mean: hybrid, skipped, .. } = self.of(Model::Hybrid)?.compared();
        let others = (self.models.iter()).filter(|result| {
            result.model != Model::Hybrid && result.compared().skipped == *skipped
        });
        let rows = others.map(|other| {
            let margin = |pick: fn(&Metrics) -> f64| match pick(&other.compared().mean) {
                0.0 => "-".into(),
                base => change(pick(hybrid), base),
            };
            let picks: [fn(&Metrics) -> f64; 4] = [
                |it| it.makespan_s,
                |it| it.jobs_per_hour,
                |it| it.utilization,
                |it| it.mean_wait_s,
            ];
            std::iter::once(other.model.to_string()).chain(picks.map(margin)).collect()
        });
        let header = ["Hybrid against", "Makespan", "Throughput", "Utilisation", "Mean wait"];
        Some(Table::new(header, rows)).filter(|table| !table.rows.is_empty())
    }

    /// Where each model's makespan went, unless no job had to be prepared or was slowed.
    pub fn account_table(&self) -> Option<Table> {
        let mut summaries = self.models.iter().map(|result| &result.summary);
        summaries.find(|it| it.account.preparation_s > 0.0 || it.mean.virtual_share > 0.0)?;
        let rows = self.models.iter().map(|ModelResult { model, summary, .. }| {
            let (unit, name) = unit_for(summary.mean.makespan_s);
            let parts = summary.account.parts().map(|part| format!("{:.2} {name}", part / unit));
            std::iter::once(model.to_string()).chain(parts).collect()
        });
        Some(Table::new(std::iter::once("Makespan of").chain(Account::PARTS), rows))
    }

    pub fn sweep_table(&self) -> Option<Table> {
        let first = self.models.iter().find_map(|result| result.sweep.first())?;
        let keys = first.setting.entries().into_iter().map(|(key, _)| key);
        let keys: Vec<_> = std::iter::once("Model").chain(keys).collect();
        let rows = self.models.iter().flat_map(|result| {
            result.sweep.iter().map(|point| {
                let values = point.setting.entries().into_iter().map(|(_, value)| value);
                (std::iter::once(result.model.to_string()).chain(values).collect(), &point.summary)
            })
        });
        Some(summary_table(&keys, rows))
    }

    /// What was replayed on what, in a sentence.
    pub fn headline(&self) -> String {
        let (trace, scenario, seeds) = (&self.trace, &self.scenario, self.scenario.seeds());
        let seeds = match seeds[..] {
            [first, .., last] => format!("; mean ± deviation of seeds {first} to {last}"),
            _ => String::new(),
        };
        format!(
            "{} ({}) on {} with {}, under {}{seeds}.",
            counted(trace.jobs.len() as u64, "job"),
            trace.format,
            counted(scenario.each_host().count() as u64, "host"),
            counted(scenario.cores(), "core"),
            scenario.queue
        )
    }

    fn gain_by_resuming(&self) -> Option<String> {
        let (with, without) =
            (&self.of(Model::Resumable)?.summary, &self.of(Model::Hybrid)?.summary.mean);
        Some(format!(
            "With jobs of {} or more resumable, the mean wait changes by {} and the makespan by {}, for {}.",
            humantime_serde::re::humantime::format_duration(self.scenario.jobs.resumable_from),
            change(with.mean.mean_wait_s, without.mean_wait_s),
            change(with.mean.makespan_s, without.makespan_s),
            counted(with.checkpoints, "checkpoint")
        ))
    }

    /// What a reader of the tables must know, in sentences.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if let (Some(live), Some(simulated)) = (self.of(Model::Live), self.of(Model::Hybrid)) {
            let [took, predicted] = [live, simulated].map(|result| result.summary.mean.makespan_s);
            let error = change(took, predicted);
            let [took, predicted] = [took, predicted].map(time_span);
            remarks.push(format!("The site took {took}, {error} on the simulation's {predicted}."));
            remarks.extend(live.costs.map(|costs| format!("Measured: {costs}.")));
        }
        if let Some(wait) = self.models.first().and_then(|result| result.recorded_mean_wait_s) {
            let caveat =
                if self.scenario.jobs.are_changed() { ", for jobs as they were" } else { "" };
            remarks.push(format!("The log records a mean wait of {}{caveat}.", time_span(wait)));
        }
        remarks.extend(self.gain_by_resuming());
        remarks.extend(self.common_jobs().map(|_| {
            "Wait among all is the common jobs' mean wait while a model runs all that it can."
                .into()
        }));
        if self.trace.skipped.total() > 0 {
            remarks.push(format!("Skipped: {}.", self.trace.skipped));
        }
        for (line, cause) in self.mapping.passed.iter().take(MOST_ROWS) {
            remarks.push(format!("The scenario's line {line} is passed over: {cause}."));
        }
        if let more @ 1.. = self.mapping.passed.len().saturating_sub(MOST_ROWS) {
            remarks.push(format!("So are {more} more of its optional names and rules."));
        }
        for &ModelResult { model, ref summary, .. } in &self.models {
            let Summary { failed, restarts, .. } = summary;
            if model == Model::Live && *failed > 0 {
                remarks.push(format!("On the site, {} did not complete.", counted(*failed, "job")));
            } else if restarts + failed > 0 {
                let (restarts, jobs) = (counted(*restarts, "restart"), counted(*failed, "job"));
                remarks.push(format!("Under {model}, failures caused {restarts} and lost {jobs}."));
            }
        }
        if self.requirements.by_job.iter().all(|needs| *needs == Default::default())
            && self.models.iter().any(|result| result.model != Model::Ideal)
        {
            let remark =
                "These jobs need only cores. A scenario gives them systems and applications.";
            remarks.push(remark.into());
        }
        remarks
    }
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
