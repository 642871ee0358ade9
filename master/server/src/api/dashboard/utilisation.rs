//! Charts of the site's use over time.

use std::time::Duration;

use maud::{Markup, PreEscaped, html};
use serde::Deserialize;
use topcluster_chart::{Axis, Line, LineChart};
use topcluster_control::Sample;
use topcluster_engine::Time;

/// About as many as a chart has pixels across. A busy week has 120,000 samples.
const COLUMNS: f64 = 500.0;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Span {
    #[default]
    Hour,
    Day,
    Week,
}

impl Span {
    const ALL: [(Self, &str); 3] = [(Self::Hour, "hour"), (Self::Day, "day"), (Self::Week, "week")];

    /// The axis's label, the seconds in its unit, and how many of those are shown.
    fn axis(self) -> (&'static str, u64, u64) {
        match self {
            Self::Hour => ("Minutes from now", 60, 60),
            Self::Day => ("Hours from now", 3600, 24),
            Self::Week => ("Days from now", 24 * 3600, 7),
        }
    }

    pub(super) fn length(self) -> Duration {
        let (_, unit, units) = self.axis();
        Duration::from_secs(unit * units)
    }
}

pub(super) fn charts(span: Span, samples: &[Sample], now: Time) -> Markup {
    let (label, unit, units) = span.axis();
    let line = |name: &str, value: fn(&Sample) -> u64| {
        let ago =
            |sample: &Sample| ((now - sample.at).as_secs_f64() / unit as f64).min(units as f64);
        let points =
            Vec::from_iter(samples.iter().map(|sample| (-ago(sample), value(sample) as f64)));
        Line::new(name, thinned(&points)).in_steps()
    };
    // The style sheet shows the one that fits.
    let chart = |title: &str, lines: [Line; 2]| -> Markup {
        let chart = LineChart::new(title, Axis::new(label), Axis::new("").whole());
        let chart = lines.into_iter().fold(chart, LineChart::line);
        html! { .card.chart { (PreEscaped(chart.to_string())) (PreEscaped(chart.narrow().to_string())) } }
    };
    html! {
        .heading {
            h2 { "Utilisation" }
            nav.choices { @for (each, name) in Span::ALL {
                a href={ "?span=" (name) } aria-current=[(each == span).then_some("page")] { "Last " (name) }
            } }
        }
        .columns {
            (chart("Cores", [line("held", |it| it.allocated_cores), line("of hosts that are up", |it| it.cores).dashed()]))
            (chart("Jobs", [line("with hosts", |it| it.active), line("queued", |it| it.queued)]))
        }
    }
}

/// Keeps the least, the greatest and the last value in each column, which draw the same picture.
fn thinned(points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let [(first, _), .., (last, _)] = *points else { return points.into() };
    let column = |x: f64| ((x - first) / (last - first) * COLUMNS) as u64;
    let thin = |points: &[(f64, f64)]| match *points {
        [(from, _), _, _, .., last] => {
            let values = points.iter().map(|point| point.1);
            vec![
                (from, values.clone().fold(last.1, f64::min)),
                (from, values.fold(last.1, f64::max)),
                last,
            ]
        }
        _ => points.into(),
    };
    points.chunk_by(|a, b| column(a.0) == column(b.0)).flat_map(thin).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_busy_week_is_drawn_with_few_points_and_keeps_its_peak() {
        let value = |at: i32| if at == -777 { 99 } else { 5 + at % 3 };
        let points = Vec::from_iter((-120_000..=0).map(|at| (f64::from(at), f64::from(value(at)))));
        let thinned = super::thinned(&points);
        assert!(thinned.len() <= 1503, "{}", thinned.len());
        assert!(thinned.iter().any(|point| point.1 == 99.0));
        assert_eq!(thinned.last(), points.last());
    }
}
