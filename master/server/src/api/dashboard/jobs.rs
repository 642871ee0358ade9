//! The list of jobs.

use std::collections::BTreeMap;

use axum::extract::{Query, State};
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use topcluster_api::{JobFilter, JobStatus, Order};

use super::frame::{Page, badge, duration, page, table};
use crate::api::ApiError;
use crate::api::caller::Caller;
use crate::master::Master;

const PAGE: usize = 50;
/// More than its column shows.
const NAME_CHARACTERS: usize = 200;
const STATES: [&str; 7] =
    ["queued", "preparing", "running", "checkpointed", "completed", "failed", "cancelled"];

pub(super) async fn list(
    master: State<Master>,
    caller: Caller,
    Query(mut given): Query<BTreeMap<String, String>>,
) -> Page {
    // A form sends its empty fields too.
    given.retain(|_, value| !value.is_empty());
    let uri = link(&given).parse().map_err(|error| ApiError::bad_input(&error))?;
    let Query(asked) =
        Query::<JobFilter>::try_from_uri(&uri).map_err(|error| ApiError::bad_input(&error))?;
    let mut filter = JobFilter { order: Order::Newest, ..asked };
    let mut jobs = Vec::new();
    loop {
        filter.limit = Some(PAGE - jobs.len());
        let found =
            crate::api::jobs::list(master.clone(), caller.clone(), Query(filter.clone())).await?.0;
        jobs.extend(found.jobs);
        filter.after = found.next;
        if jobs.len() == PAGE || found.next.is_none() {
            break;
        }
    }
    let older = filter.after.map(|after| {
        link(
            given
                .iter()
                .filter(|(name, _)| *name != "after")
                .chain([(&"after".into(), &after.to_string())]),
        )
    });
    let body = html! {
        .heading {
            h1 { @if let Some(sweep) = filter.sweep { "Members of sweep " (sweep) } @else { "Jobs" } }
            form.filters {
                @if let Some(sweep) = filter.sweep { input type="hidden" name="sweep" value=(sweep); }
                input type="search" name="name" placeholder="Name" aria-label="Name" value=[given.get("name")];
                @if caller.is_admin {
                    input type="search" name="owner" placeholder="Owner" aria-label="Owner" value=[given.get("owner")];
                }
                select name="state" aria-label="State" {
                    option value="" { "Any state" }
                    @for state in STATES { option selected[given.get("state").is_some_and(|it| it == state)] { (state) } }
                }
                button { "Filter" }
            }
        }
        #jobs data-live {
            (listing(&jobs))
            @if let Some(older) = older { p { a rel="next" href=(older) { "Older jobs" } } }
        }
    };
    Ok(page(Some(&caller), "Jobs", &body))
}

fn link<'a>(options: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    let escaped = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    let pairs =
        options.into_iter().map(|(name, value)| format!("{}={}", escaped(name), escaped(value)));
    format!("/jobs?{}", pairs.collect::<Vec<_>>().join("&"))
}

pub(super) fn listing(jobs: &[JobStatus]) -> Markup {
    let row = |job: &JobStatus| {
        let place = job.nodes.first().map(|node| {
            node.image.as_ref().map_or("bare metal".into(), |image| format!("{image} VM"))
        });
        html! {
            td.number { a href={ "/jobs/" (job.id) } { (job.label) } }
            td.clipped { a href={ "/jobs/" (job.id) } { (String::from_iter(job.name.chars().take(NAME_CHARACTERS))) } }
            td { (job.owner) }
            td { (badge(job.state)) }
            td.clipped.soft { (job.detail) }
            td { @if job.nodes.len() > 1 { (job.nodes.len()) " × " } (place.unwrap_or_default()) }
            td.number { (age(job)) " ago" }
            td.number { (duration(job.resumable.as_ref().map_or(job.seconds.run, |it| it.used_seconds))) }
        }
    };
    table(
        &["#Id", "Name", "Owner", "State", "Detail", "Nodes", "#Submitted", "#Ran"],
        jobs.iter().map(row),
        "No jobs.",
    )
}

fn age(job: &JobStatus) -> String {
    match job.submitted.elapsed().unwrap_or_default().as_secs() {
        seconds @ ..60 => format!("{seconds} s"),
        seconds => duration(seconds as f64),
    }
}
