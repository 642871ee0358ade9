//! The list of jobs.

use std::collections::BTreeMap;

use axum::extract::{Query, State};
use maud::{Markup, html};
use topcluster_api::{JobFilter, JobStatus, Order};

use super::frame::{Page, page};
use super::shapes::Column::{Lead, Number, Remark, Text};
use super::shapes::{badge, duration, escaped, table, text, word};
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
    // A form sends its empty fields too, and a phone's keyboard adds a space to a word.
    given.values_mut().for_each(|value| *value = value.trim().into());
    given.retain(|_, value| !value.is_empty());
    let uri = link(&given).parse().map_err(|error| ApiError::bad_input(&error))?;
    let Query(asked) =
        Query::<JobFilter>::try_from_uri(&uri).map_err(|error| ApiError::bad_input(&error))?;
    let (order, more) = match asked.sweep {
        Some(_) => (Order::Oldest, "Further members"),
        None => (Order::Newest, "Older jobs"),
    };
    let mut filter = JobFilter { order, ..asked };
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
    let next_page = filter.after.map(|after| {
        link(
            given
                .iter()
                .filter(|(name, _)| *name != "after")
                .chain([(&"after".into(), &after.to_string())]),
        )
    });
    let body = html! {
        .heading {
            h1 { @if let Some(sweep) = filter.sweep { "Members of " a href={ "/jobs/" (sweep) } { "sweep " (sweep) } } @else { "Jobs" } }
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
            @if jobs.is_empty() && !given.is_empty() { p.empty { "No job matches." } } @else { (listing(&jobs)) }
            @if let Some(link) = next_page { p { a rel="next" href=(link) { (more) } } }
        }
    };
    Ok(page(Some(&caller), "Jobs", &body))
}

fn link<'a>(options: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    let pairs =
        options.into_iter().map(|(name, value)| format!("{}={}", escaped(name), escaped(value)));
    format!("/jobs?{}", pairs.collect::<Vec<_>>().join("&"))
}

pub(super) fn listing(jobs: &[JobStatus]) -> Markup {
    let row = |job: &JobStatus| {
        let place = job.nodes.first().map(|node| {
            node.image.as_ref().map_or("bare metal".into(), |image| format!("{image} VM"))
        });
        let ran = job.resumable.as_ref().map_or(job.seconds.run, |it| it.used_seconds);
        let name = String::from_iter(job.name.chars().take(NAME_CHARACTERS));
        [
            html! { a.whole href={ "/jobs/" (job.id) } { (job.label) } },
            html! { a.clipped href={ "/jobs/" (job.id) } { (name) } },
            badge(job.state),
            html! { @if job.detail != word(job.state) { span.clipped.soft title=(job.detail) { (job.detail) } } },
            text(&job.owner),
            html! { @if job.nodes.len() > 1 { (job.nodes.len()) " × " } (place.unwrap_or_default()) },
            html! { (age(job)) " ago" },
            html! { @if ran > 0.0 { (duration(ran)) } },
        ]
    };
    let columns = [
        Lead("Id"),
        Lead("Name"),
        Lead("State"),
        Remark("Detail"),
        Text("Owner"),
        Text("Nodes"),
        Number("Submitted"),
        Number("Ran"),
    ];
    table(columns, jobs.iter().map(row), "No jobs.")
}

fn age(job: &JobStatus) -> String {
    match job.submitted.elapsed().unwrap_or_default().as_secs() {
        seconds @ ..60 => format!("{seconds} s"),
        seconds => duration(seconds as f64),
    }
}
