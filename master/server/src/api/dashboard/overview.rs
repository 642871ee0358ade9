//! The site at a glance, and its use over time.

use std::time::Duration;

use axum::extract::{Query, State};
use maud::{Markup, PreEscaped, html};
use serde::Deserialize;
use topcluster_api::{JobFilter, Order};
use topcluster_chart::{Axis, Line, LineChart};
use topcluster_control::Sample;

use super::frame::{Page, page, tile};
use super::{jobs, site};
use crate::api::caller::Caller;
use crate::clock::now;
use crate::master::Master;

const RECENT_JOBS: usize = 6;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Span {
    #[default]
    Hour,
    Day,
    Week,
}

#[derive(Deserialize)]
pub(super) struct Options {
    #[serde(default)]
    span: Span,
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
}

pub(super) async fn show(
    State(master): State<Master>,
    caller: Caller,
    Query(Options { span }): Query<Options>,
) -> Page {
    let (label, unit, units) = span.axis();
    let since = now().since_epoch().saturating_sub(Duration::from_secs(unit * units));
    let samples = master.stored(move |archive| archive.samples(since)).await?;
    let (current, counters) =
        master.state.read(|control| (control.sample(), control.counters().clone())).await?;
    let newest =
        JobFilter { order: Order::Newest, limit: Some(RECENT_JOBS), ..JobFilter::default() };
    let recent = crate::api::jobs::list(State(master), caller.clone(), Query(newest)).await?;
    let time = now();
    let line = |name: &str, value: fn(&Sample) -> u64| {
        let ago =
            |sample: &Sample| ((time - sample.at).as_secs_f64() / unit as f64).min(units as f64);
        let points =
            samples.iter().chain([&current]).map(|sample| (-ago(sample), value(sample) as f64));
        Line::new(name, points).in_steps()
    };
    let chart = |title: &str, lines: [Line; 2]| -> Markup {
        let chart = LineChart::new(title, Axis::new(label), Axis::new("").whole());
        html! { .card { (PreEscaped(lines.into_iter().fold(chart, LineChart::line).to_string())) } }
    };
    let body = html! {
        #summary data-live {
            .tiles {
                (tile("Jobs with hosts", current.active, format_args!("{} queued", current.queued)))
                (tile("Cores held", current.allocated_cores, format_args!("of {}", current.cores)))
                (tile("VMs running", current.running_vms, format_args!("{} in the pool", current.pooled_vms)))
                (site::hit_rate(&counters))
            }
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
            h2 { "Latest jobs" }
            (jobs::listing(&recent.jobs))
        }
    };
    Ok(page(Some(&caller), "Overview", &body))
}
