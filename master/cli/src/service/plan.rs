//! `topcluster service plan`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use topcluster_services::{
    Day, DayOptions, DayOutcome, HitRate, Method, Outcome, Plan, Service, Traffic,
};

use crate::choices::one_of;
use crate::error::{CliError, Result};
use crate::output::{Format, listed, table, word};

#[derive(Args)]
pub(crate) struct PlanCommand {
    file: PathBuf,
    /// Requests a second; in a simulated day, the peak
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    hit_rate: HitRate,
    /// [default: `mix` if the file gives every load, else `genetic`]
    #[arg(long, value_parser = one_of(&[Method::Mix, Method::Genetic]))]
    method: Option<Method>,
    /// Also simulate a day of this traffic
    #[arg(long, value_name = "TRAFFIC", num_args = 0..=1, default_missing_value = "daily")]
    #[arg(value_parser = one_of(&[Traffic::Daily, Traffic::Pareto, Traffic::Weibull]))]
    simulate: Option<Traffic>,
    /// Draw the simulated day
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// In the simulated day, ask for nodes only once they are needed
    #[arg(long)]
    no_forecast: bool,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    plan: Plan,
    #[serde(skip_serializing_if = "Option::is_none")]
    day: Option<Day>,
}

impl PlanCommand {
    pub(super) fn execute(self, format: Format) -> Result<()> {
        let Self { file, hit_rate, method, simulate, plot, no_forecast, seed } = self;
        let service = super::common::read(&file)?;
        let traffic = simulate.or(plot.is_some().then_some(Traffic::Daily));
        let forecast = !no_forecast;
        let options = |traffic| DayOptions { traffic, peak: hit_rate, method, forecast, seed };
        let day = traffic.map(|traffic| service.simulate(options(traffic)));
        if let Some((file, day)) = plot.zip(day.as_ref()) {
            std::fs::write(&file, super::plot::draw(day)).map_err(CliError::unreadable(&file))?;
        }
        let report = Report { plan: service.plan(hit_rate, method, seed), day };
        Ok(format.print(&report, |report| text(&service, report))?)
    }
}

fn text(service: &Service, Report { plan, day }: &Report) -> String {
    let mut lines = vec![
        format!(
            "{} at {} requests a second: {} nodes (lower bound {}), placed by the {} method",
            plan.service,
            plan.hit_rate.per_second(),
            plan.outcome.nodes.len(),
            plan.lower_bound,
            word(plan.method)
        ),
        format!("needed: {}", counts(service, &plan.needed, |count| *count)),
    ];
    for (class, mix) in &plan.best_mix {
        let truncated = counts(service, mix, |count| count.trunc());
        lines.push(format!("best mix for a full node of class {class}: {truncated}"));
    }
    let nodes = plan.outcome.nodes.iter().zip(1..).map(|(node, number)| {
        let instances = counts(service, &node.instances, |count| *count);
        [format!("{number}"), node.class.clone(), format!("{:.3}", node.load), instances]
    });
    lines.push(format!("\n{}\n", table(["NODE", "CLASS", "LOAD", "INSTANCES"], nodes)));
    let row = |policy: &str, outcome: &Outcome| {
        [
            policy.into(),
            format!("{:.3}", outcome.reliability),
            percent(outcome.served),
            percent(outcome.served_by_last_node),
            seconds(outcome.response_time_s),
        ]
    };
    lines.push(table(
        ["POLICY", "RELIABILITY", "SERVED", "BY THE LAST NODE", "RESPONSE TIME"],
        [row("planned", &plan.outcome), row("round robin", &plan.round_robin)],
    ));
    let unscaled = seconds(plan.unscaled_response_time_s);
    lines.push(format!("response time with one instance of each: {unscaled}"));
    lines.extend(day.iter().map(day_text));
    lines.extend(plan.notes.iter().map(|note| format!("note: {note}")));
    lines.join("\n")
}

fn day_text(day: &Day) -> String {
    let row = |policy: &str, outcome: &DayOutcome| {
        [
            policy.into(),
            format!("{:.3}", outcome.reliability),
            percent(outcome.served),
            seconds(Some(outcome.response_time_s)),
            outcome.instances_started.to_string(),
        ]
    };
    let table = table(
        ["POLICY", "RELIABILITY", "SERVED", "RESPONSE TIME", "INSTANCES STARTED"],
        [row("planned", &day.planned), row("round robin", &day.round_robin)],
    );
    format!("\na day of {} traffic, {:.1} node-hours:\n{table}", word(day.traffic), day.node_hours)
}

/// Lists the components' values in the order of the service's file.
fn counts<T, D: Display>(
    service: &Service,
    values: &BTreeMap<String, T>,
    shown: fn(&T) -> D,
) -> String {
    let count = |name| Some(format!("{} {name}", shown(values.get(name)?)));
    listed(service.component_names().filter_map(count))
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn seconds(time: Option<f64>) -> String {
    time.map_or("-".into(), |time| format!("{time:.1} s"))
}
