//! What `predict` found, as JSON, as a table and as a chart.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use topcluster_chart::{Axis, Line, LineChart};
use topcluster_predict::{Configuration, Fit, Network, Outcome, Run};

use crate::groups::figure;
use crate::output::{listed, printable, table};

const MOST_HOSTS_NAMED: usize = 16;

#[derive(Serialize)]
pub(super) struct Report {
    chosen: Row,
    evaluated: Vec<Row>,
    simulations: usize,
    /// Every class of allocations was simulated.
    exhaustive: bool,
    cut_short: bool,
    calibration: Option<Calibration>,
}

#[derive(PartialEq, Serialize)]
struct Row {
    nodes: usize,
    processes: u32,
    seconds: f64,
    core_hours: f64,
    efficiency: f64,
    meets_deadline: bool,
    /// The hosts in the order of their ranks.
    hosts: Vec<Part>,
}

#[derive(PartialEq, Serialize)]
struct Part {
    name: String,
    processes: u32,
}

#[derive(Serialize)]
pub(super) struct Calibration {
    costs: BTreeMap<String, f64>,
    scale: f64,
    runs: Vec<Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    processes: u32,
    measured: f64,
    predicted: f64,
}

impl Report {
    pub(super) fn new(outcome: &Outcome, site: &Network, calibration: Option<Calibration>) -> Self {
        Self {
            chosen: Row::new(&outcome.chosen, site),
            evaluated: outcome.evaluated.iter().map(|it| Row::new(it, site)).collect(),
            simulations: outcome.simulations,
            exhaustive: outcome.is_exhaustive,
            cut_short: outcome.is_cut_short,
            calibration,
        }
    }

    /// For each number of processes, the chosen configuration or else the fastest.
    fn curve(&self) -> impl Iterator<Item = &Row> {
        self.evaluated.chunk_by(|a, b| a.processes == b.processes).filter_map(|rows| {
            let fastest = rows.iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds));
            rows.iter().find(|row| **row == self.chosen).or(fastest)
        })
    }

    pub(super) fn describe(&self) -> String {
        let chosen = &self.chosen;
        let cells = |row: &Row| {
            let remark = match (row == chosen, row.meets_deadline) {
                (true, true) => "chosen",
                (true, false) => "fastest",
                (false, true) => "",
                (false, false) => "too slow",
            };
            [
                row.processes.to_string(),
                row.nodes.to_string(),
                figure(row.seconds),
                figure(row.core_hours),
                format!("{:.0}%", row.efficiency * 100.0),
                remark.into(),
            ]
        };
        let header = ["PROCESSES", "NODES", "SECONDS", "CORE-HOURS", "EFFICIENCY", ""];
        let verdict = match chosen.meets_deadline {
            true => "Chosen",
            false => "No configuration meets the deadline. The fastest",
        };
        format!(
            "{}{}\n\n{verdict}: {}\nSimulations: {}{}",
            self.calibration.as_ref().map(Calibration::describe).unwrap_or_default(),
            table(header, self.curve().map(cells)),
            chosen.describe(),
            self.simulations,
            if self.exhaustive { ", which cover every class of allocations" } else { "" },
        )
    }

    pub(super) fn scaling_curve(&self, deadline: Option<Duration>) -> String {
        let point = |row: &Row| (f64::from(row.processes), row.seconds);
        let ideal = self.curve().map(|row| (point(row).0, row.seconds * row.efficiency));
        let (x, y) = (Axis::new("Processes").whole(), Axis::new("Seconds").logarithmic());
        let mut chart = LineChart::new("Predicted run time", x, y)
            .line(Line::new("predicted", self.curve().map(point)).with_markers())
            .line(Line::new("perfect scaling", ideal).dashed());
        if let Some(deadline) = deadline {
            let level = self.curve().map(|row| (point(row).0, deadline.as_secs_f64()));
            chart = chart.line(Line::new("deadline", level).dashed());
        }
        chart.line(Line::new("chosen", [point(&self.chosen)])).to_string()
    }
}

impl Row {
    fn new(configuration: &Configuration, site: &Network) -> Self {
        let Configuration { processes, seconds, core_hours, efficiency, meets_deadline, .. } =
            *configuration;
        let hosts = configuration.shares.iter().map(|share| Part {
            name: site.hosts[share.host].name.clone(),
            processes: share.processes,
        });
        let (nodes, hosts) = (hosts.len(), hosts.collect());
        Self { nodes, processes, seconds, core_hours, efficiency, meets_deadline, hosts }
    }

    fn describe(&self) -> String {
        let named = self.hosts.iter().take(MOST_HOSTS_NAMED);
        let named = named.map(|part| format!("{}:{}", printable(&part.name), part.processes));
        let rest = self.nodes.saturating_sub(MOST_HOSTS_NAMED);
        format!(
            "{} s with {} process{} on {}",
            figure(self.seconds),
            self.processes,
            if self.processes == 1 { "" } else { "es" },
            listed(named.chain((rest > 0).then(|| format!("and {rest} more")))),
        )
    }
}

impl Calibration {
    pub(super) fn new(fit: &Fit, runs: &[Run]) -> Self {
        let runs = runs.iter().zip(&fit.predicted).map(|(run, predicted)| Comparison {
            processes: run.shares.iter().map(|share| share.processes).sum(),
            measured: run.seconds,
            predicted: *predicted,
        });
        Self { costs: fit.costs.iter().cloned().collect(), scale: fit.scale, runs: runs.collect() }
    }

    /// The fitted values are written as the model writes them, to be pasted there.
    fn describe(&self) -> String {
        let cells = |(number, run): (u32, &Comparison)| {
            [
                number.to_string(),
                run.processes.to_string(),
                figure(run.measured),
                figure(run.predicted),
                format!("{:+.1}%", (run.predicted / run.measured - 1.0) * 100.0),
            ]
        };
        let header = ["RUN", "PROCESSES", "MEASURED", "FITTED", "ERROR"];
        let cost = |(name, value)| format!("<cost name=\"{name}\" value=\"{value:.4e}\"/>\n");
        let values = match self.costs.is_empty() {
            true => format!("<metapl scale=\"{:.4e}\">\n", self.scale),
            false => self.costs.iter().map(cost).collect(),
        };
        format!("{}\n\n{values}\n", table(header, (1..).zip(&self.runs).map(cells)))
    }
}
