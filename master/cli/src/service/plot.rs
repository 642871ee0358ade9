//! A simulated day as one picture of four charts.

use topcluster_chart::{Axis, Line, LineChart};
use topcluster_services::{Day, DayOutcome, Step};

/// The room that each chart gets.
const WIDTH: usize = 640;
const HEIGHT: usize = 380;

pub(super) fn draw(day: &Day) -> String {
    let line = |name: &str, values: Vec<f64>| {
        let hours = (0..).map(|step| f64::from(step * day.step_s) / 3600.0);
        Line::new(name, hours.zip(values).filter(|(_, value)| value.is_finite())).in_steps()
    };
    let chart = |title: &str, y| LineChart::new(title, Axis::new("Hour").whole(), y);
    let compared = |chart: LineChart, value: &dyn Fn(usize, &Step) -> f64| {
        let values = |outcome: &DayOutcome| {
            outcome.steps.iter().enumerate().map(|(index, step)| value(index, step)).collect()
        };
        chart
            .line(line("planned", values(&day.planned)))
            .line(line("round robin", values(&day.round_robin)).dashed())
    };
    let charts = [
        compared(chart("Requests served", Axis::new("Requests a second")), &|index, step| {
            step.served * day.hit_rates[index]
        })
        .line(line("hit rate", day.hit_rates.clone()).dashed()),
        chart("Nodes", Axis::new("Nodes").whole())
            .line(line("both", day.nodes.iter().map(|nodes| *nodes as f64).collect())),
        compared(chart("Reliability", Axis::new("Chance")), &|_, step| step.reliability),
        compared(chart("Response time", Axis::new("Seconds")), &|_, step| {
            step.response_time_s.unwrap_or(f64::NAN)
        }),
    ];
    let cell = |(index, chart): (usize, &LineChart)| {
        let (x, y) = (index % 2 * WIDTH, index / 2 * HEIGHT);
        format!(r#"<svg x="{x}" y="{y}" width="{WIDTH}" height="{HEIGHT}">{chart}</svg>"#)
    };
    let cells: String = charts.iter().enumerate().map(cell).collect();
    let (width, height) = (2 * WIDTH, 2 * HEIGHT);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">{cells}</svg>"#
    )
}
