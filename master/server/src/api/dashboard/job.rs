//! One job: its phases, nodes, explanation and logs.

use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use maud::{Markup, html};
use topcluster_api::{JobNode, JobRef, JobState, Seconds};
use topcluster_model::JobId;

use super::frame::{Page, badge, duration, page, table, word};
use crate::api::caller::Caller;
use crate::api::{ApiError, jobs, rerun};
use crate::master::Master;

pub(super) async fn show(master: State<Master>, caller: Caller, wanted: Path<JobRef>) -> Page {
    let job = jobs::status(master.clone(), caller.clone(), wanted).await?.0;
    let id = job.id;
    let explanation = jobs::explain(master, caller.clone(), Path(id.into())).await?.0;
    let is_open = !job.state.has_ended();
    let has_failed = job.state == JobState::Failed || job.sweep.is_some_and(|it| it.failed > 0);
    let may_rerun = has_failed && !job.adopted && job.owner == caller.name;
    let body = html! {
        #job data-live[is_open] {
            .heading {
                h1 { "Job " (job.label) " " span.soft { (job.name) } }
                @if may_rerun { form method="post" action={ "/jobs/" (id) "/rerun" } { button { @if job.sweep.is_some() { "Rerun failed members" } @else { "Rerun" } } } }
                @if job.resumable.is_some() && job.state == JobState::Running {
                    form method="post" action={ "/jobs/" (id) "/checkpoint" } { button { "Checkpoint" } }
                }
                @if job.state == JobState::Checkpointed {
                    form method="post" action={ "/jobs/" (id) "/resume" } { button { "Resume" } }
                }
                @if is_open { form method="post" action={ "/jobs/" (id) "/cancel" } { button.danger { "Cancel" } } }
            }
            p.facts {
                (badge(job.state))
                @if job.detail != word(job.state) { span { (job.detail) } }
                @if let Some(image) = &job.image { span.tag { (image) } }
                @if job.root { span.tag { "root" } }
                @if let Some(resumable) = &job.resumable {
                    span #checkpoints {
                        "Checkpoints: " (job.checkpoints) ". Has run " (duration(resumable.used_seconds))
                        " of " (duration(resumable.total_seconds))
                    }
                }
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
            @if job.adopted { p.soft { "It was submitted to the scheduler, which has its output." } }
            @for (stream, title) in [("stdout", "Output"), ("stderr", "Errors")].into_iter().filter(|_| !job.adopted) {
                @let url = format!("/jobs/{id}/logs/{stream}");
                .heading { h2 { (title) } a href=(url) { "Whole log" } }
                pre.log id=(stream) data-log=(url) {}
            }
            p { a href={ "/jobs/" (id) "/logs/deploy" } { "Installation log" } " · " a href={ "/jobs/" (id) "/logs/console" } { "Consoles" } }
        }
    };
    Ok(page(Some(&caller), &format!("Job {}", job.label), &body))
}

pub(super) async fn cancel(
    master: State<Master>,
    caller: Caller,
    wanted: Path<JobRef>,
) -> Result<Redirect, ApiError> {
    Ok(to_job(jobs::cancel(master, caller, wanted).await?.id))
}

pub(super) async fn checkpoint(
    master: State<Master>,
    caller: Caller,
    wanted: Path<JobRef>,
) -> Result<Redirect, ApiError> {
    Ok(to_job(jobs::checkpoint(master, caller, wanted).await?.id))
}

pub(super) async fn resume(
    master: State<Master>,
    caller: Caller,
    wanted: Path<JobRef>,
) -> Result<Redirect, ApiError> {
    Ok(to_job(jobs::resume(master, caller, wanted, Query::default()).await?.id))
}

pub(super) async fn rerun(
    master: State<Master>,
    caller: Caller,
    wanted: Path<JobRef>,
) -> Result<Redirect, ApiError> {
    Ok(to_job(rerun::rerun(master, caller, wanted, Query::default()).await?.job.id))
}

fn to_job(id: JobId) -> Redirect {
    Redirect::to(&format!("/jobs/{id}"))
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
