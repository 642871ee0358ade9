//! One job: what can be done with it, and its phases, nodes, files, explanation and logs.

use axum::extract::{Path, Query, State};
use maud::{Markup, html};
use topcluster_api::{JobFilter, JobNode, JobRef, JobState, JobStatus, Seconds, SweepSummary};
use topcluster_model::JobId;

use super::controls::{Action, CONFIRM};
use super::frame::{Page, page};
use super::shapes::Column::{Lead, Number, Text};
use super::shapes::{badge, duration, table, tags, text, word};
use crate::api::caller::Caller;
use crate::api::{ApiError, files, jobs};
use crate::master::Master;

const FAILED_MEMBERS_SHOWN: usize = 10;

pub(super) async fn show(
    master: State<Master>,
    caller: Caller,
    Path(wanted): Path<String>,
) -> Page {
    let wanted = wanted
        .parse::<JobRef>()
        .map_err(|cause| ApiError::NotFound(format!("such job: {cause}")))?;
    let job = jobs::status(master.clone(), caller.clone(), Path(wanted)).await?.0;
    let (id, has_output) = (job.id, job.sweep.is_none() && !job.adopted);
    let explanation = jobs::explain(master.clone(), caller.clone(), Path(id.into())).await?.0;
    let is_resumable = caller.job(&master, id).await?.demand().resumable.is_some();
    let (mut kept, mut failed) = (Vec::new(), Vec::new());
    if has_output && job.state.has_ended() {
        kept = files::list(master, caller.clone(), Path(id.into())).await?.0;
    } else if job.sweep.is_some_and(|it| it.failed > 0) {
        let (state, limit) = (Some(JobState::Failed), Some(FAILED_MEMBERS_SHOWN));
        let filter = JobFilter { sweep: Some(id), state, limit, ..JobFilter::default() };
        failed = jobs::list(master, caller.clone(), Query(filter)).await?.0.jobs;
    }
    let body = html! {
        #job data-live {
            .heading {
                h1 { "Job " (job.label) " " span.soft { (job.name) } }
                .buttons { @for action in actions(&job, is_resumable, &caller) { (action) } }
            }
            (facts(&job))
            .card { (timeline(job.seconds)) }
            @if let Some(sweep) = job.sweep { (members(id, sweep, &failed)) } @else { (nodes(&job.nodes)) }
            (super::files::listing(id, &kept))
            h2 { "Why" }
            ul.card.reasons { @for reason in &explanation.reasons { li { (reason) } } }
        }
        @if job.adopted { p.soft { "It was submitted to the scheduler, which has its output." } }
        @for (stream, title) in [("stdout", "Output"), ("stderr", "Errors")].into_iter().filter(|_| has_output) {
            @let url = format!("/jobs/{id}/logs/{stream}");
            .heading { h2 { (title) } a href=(url) { "Whole log" } }
            pre.log id=(stream) tabindex="0" data-log={ "/v1" (url) } {}
        }
        @if job.sweep.is_none() {
            p { a href={ "/jobs/" (id) "/logs/deploy" } { "Installation log" } " · " a href={ "/jobs/" (id) "/logs/console" } { "Consoles" } }
        }
    };
    Ok(page(Some(&caller), &format!("Job {}", job.label), &body))
}

/// Those that the API would carry out.
fn actions(job: &JobStatus, is_resumable: bool, caller: &Caller) -> impl Iterator<Item = Action> {
    let action =
        |label, method, verb| Action::new(label, format!("{method} /v1/jobs/{}/{verb}", job.id));
    let (is_own, state) = (job.owner == caller.name, job.state);
    let waits = job.sweep.map_or(state == JobState::Queued, |it| it.queued > 0);
    let may_hold = waits && !job.held && !job.adopted && job.member_of.is_none();
    let may_rerun = is_own && !job.adopted;
    let (failed, cancelled) = job.sweep.map_or((0, 0), |it| (it.failed, it.cancelled));
    let is_incomplete = match job.sweep {
        Some(_) => state == JobState::Failed && failed == 0,
        None => matches!(state, JobState::Failed | JobState::Cancelled),
    };
    let last = job.resumable.as_ref().and_then(|it| it.last.as_ref());
    let (is_saved, is_outdated) =
        (state == JobState::Checkpointed, last.is_some_and(|it| it.outdated));
    let mut cancel = action("Cancel", "POST", "cancel").dangerous();
    if !is_own {
        cancel = cancel.asking(CONFIRM, format!("Cancel job {} of {}?", job.label, job.owner));
    }
    let rewind = action("Rewind", "POST", "resume?rewind=true")
        .asking(CONFIRM, "Go on from its checkpoint, and repeat what it has done since?");
    let all = [
        (may_hold, action("Hold", "PUT", "hold")),
        (job.held && !job.adopted, action("Release", "DELETE", "hold")),
        (is_resumable && state == JobState::Running, action("Checkpoint", "POST", "checkpoint")),
        (is_saved && !is_outdated, action("Resume", "POST", "resume")),
        (is_saved && is_outdated && is_own, rewind),
        // A sweep counts its checkpointed members as queued.
        (is_resumable && waits && job.sweep.is_some(), action("Resume members", "POST", "resume")),
        (may_rerun && is_incomplete, action("Rerun", "POST", "rerun")),
        (may_rerun && failed > 0, action("Rerun failed members", "POST", "rerun")),
        (
            may_rerun && cancelled > 0,
            action("Rerun with cancelled members", "POST", "rerun?cancelled=true"),
        ),
        (!state.has_ended(), cancel),
    ];
    all.into_iter().filter_map(|(applies, action)| applies.then_some(action))
}

fn facts(job: &JobStatus) -> Markup {
    html! {
        p.facts {
            (badge(job.state))
            @if job.detail != word(job.state) { span #detail { (job.detail) } }
            (tags(&job.image))
            @if job.root { span.tag { "root" } }
            @if let Some(resumable) = &job.resumable {
                span #checkpoints {
                    "Checkpoints: " (job.checkpoints) ". Has run " (duration(resumable.used_seconds))
                    " of " (duration(resumable.total_seconds))
                }
            }
            (tags(&job.applications))
            span.soft { "Submitted by " (job.owner) " at " (humantime::format_rfc3339_seconds(job.submitted)) }
            @if let Some(prediction) = job.prediction {
                span { "Predicted to run " (duration(prediction.seconds)) @if prediction.overrun { strong { ", and overran that" } } }
            }
            @if let Some(sweep) = job.member_of {
                a href={ "/jobs/" (sweep) } {
                    @if let Some(index) = job.index { "Index " (index) " of sweep " } @else { "Sweep " } (sweep)
                }
            }
        }
    }
}

fn members(id: JobId, sweep: SweepSummary, failed: &[JobStatus]) -> Markup {
    let counts = [
        (JobState::Running, sweep.running),
        (JobState::Queued, sweep.queued),
        (JobState::Completed, sweep.completed),
        (JobState::Failed, sweep.failed),
        (JobState::Cancelled, sweep.cancelled),
    ];
    html! {
        section #members {
            h2 { "Members" }
            p.facts {
                a href={ "/jobs?sweep=" (id) } { "All " (sweep.members) }
                @for (state, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
                    a href={ "/jobs?sweep=" (id) "&state=" (word(state)) } { (count) " " (word(state)) }
                }
            }
            @if !failed.is_empty() { (super::jobs::listing(failed)) }
        }
    }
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

fn nodes(nodes: &[JobNode]) -> Markup {
    let row = |node: &JobNode| {
        [
            text(&node.name),
            text(&node.host),
            html! { @if let Some(image) = &node.image { (word(node.obtained)) " " (image) " VM" } @else { "bare metal" } },
            text(node.cores),
            html! { @for app in &node.installed { span.tag { (app.application) @if app.built { ", built" } @else { ", unpacked" } } } },
        ]
    };
    let columns = [Lead("Node"), Text("Host"), Text("Runs on"), Number("Cores"), Text("Installed")];
    html! { section #nodes { h2 { "Nodes" } (table(columns, nodes.iter().map(row), "It has no nodes.")) } }
}
