//! One job: its phases, nodes, explanation and logs.

use axum::extract::{Path, State};
use axum::response::Redirect;
use maud::{Markup, html};
use topcluster_api::{JobNode, Seconds};
use topcluster_model::JobId;

use super::frame::{Page, badge, duration, page, table, word};
use crate::api::caller::Caller;
use crate::api::{ApiError, jobs};
use crate::master::Master;

pub(super) async fn show(master: State<Master>, caller: Caller, Path(id): Path<JobId>) -> Page {
    let job = jobs::status(master.clone(), caller.clone(), Path(id)).await?.0;
    let explanation = jobs::explain(master, caller.clone(), Path(id)).await?.0;
    let is_open = !job.state.has_ended();
    let body = html! {
        #job data-live[is_open] {
            .heading {
                h1 { "Job " (id) " " span.soft { (job.name) } }
                @if is_open { form method="post" action={ "/jobs/" (id) "/cancel" } { button.danger { "Cancel" } } }
            }
            p.facts {
                (badge(job.state))
                @if job.detail != word(job.state) { span { (job.detail) } }
                @for application in &job.applications { span.tag { (application) } }
                span.soft { "Submitted by " (job.owner) " at " (humantime::format_rfc3339_seconds(job.submitted)) }
                @if let Some(prediction) = job.prediction {
                    span { "Predicted to run " (duration(prediction.seconds)) @if prediction.overrun { strong { ", and overran that" } } }
                }
                @if let Some(sweep) = job.member_of { a href={ "/jobs/" (sweep) } { "Sweep " (sweep) } }
                @if job.sweep.is_some() { a href={ "/jobs?sweep=" (id) } { "Members" } }
            }
            .card { (timeline(job.seconds)) }
            @if job.sweep.is_none() {
                h2 { "Nodes" }
                (table(&["Node", "Host", "Runs on", "#Cores", "Installed"], job.nodes.iter().map(node), "It has no nodes."))
            }
            h2 { "Why" }
            ul.card.reasons { @for reason in &explanation.reasons { li { (reason) } } }
        }
        @if job.sweep.is_none() {
            @for (stream, title) in [("stdout", "Output"), ("stderr", "Errors")] {
                @let url = format!("/jobs/{id}/logs/{stream}");
                .heading { h2 { (title) } a href=(url) { "Whole log" } }
                pre.log id=(stream) data-log=(url) {}
            }
            p { a href={ "/jobs/" (id) "/logs/deploy" } { "Installation log" } " · " a href={ "/jobs/" (id) "/logs/console" } { "Consoles" } }
        }
    };
    Ok(page(Some(&caller), &format!("Job {id}"), &body))
}

pub(super) async fn cancel(
    master: State<Master>,
    caller: Caller,
    Path(id): Path<JobId>,
) -> Result<Redirect, ApiError> {
    jobs::cancel(master, caller, Path(id)).await.map(|_| Redirect::to(&format!("/jobs/{id}")))
}

fn timeline(Seconds { queued, obtain, deploy, start, run }: Seconds) -> Markup {
    let phases = [
        ("queued", queued),
        ("obtain", obtain),
        ("deploy", deploy),
        ("start", start),
        ("run", run),
    ];
    let total = phases.iter().map(|(_, seconds)| seconds).sum::<f64>().max(f64::MIN_POSITIVE);
    let percent = |seconds: f64| format!("{:.2}%", 100.0 * seconds / total);
    html! {
        .timeline { @for (index, (phase, seconds)) in phases.iter().enumerate() {
            @let before = phases[..index].iter().map(|(_, seconds)| seconds).sum::<f64>().abs();
            span { (phase) }
            svg role="img" aria-label=(phase) { rect class=(phase) x=(percent(before)) width=(percent(*seconds)) height="100%" rx="3" {} }
            span.number { (duration(*seconds)) }
        } }
    }
}

fn node(node: &JobNode) -> Markup {
    html! {
        td { (node.name) }
        td { (node.host) }
        td { @if let Some(image) = &node.image { (word(node.obtained)) " " (image) " VM" } @else { "bare metal" } }
        td.number { (node.cores) }
        td { @for app in &node.installed { span.tag { (app.application) @if app.built { ", built" } @else { ", unpacked" } } } }
    }
}
