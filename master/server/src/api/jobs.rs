//! Listing, following, holding, saving and cancelling jobs.

use std::collections::HashSet;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use topcluster_api::{
    Cancelled, Explanation, JobFilter, JobList, JobPage, JobRef, JobStatus, MAX_PAGE, Resume,
};
use topcluster_control::{Command, CommandError, Control, Entry};
use topcluster_model::JobId;

use super::caller::Caller;
use super::{ApiError, listing, naming};
use crate::master::Master;

/// A sweep changes with each of its members, and one who follows it hears of several at once.
const SWEEP_PAUSE: Duration = Duration::from_millis(20);
const CONSOLES_SHOWN: usize = 4;
const CONSOLE_LINES_SHOWN: usize = 10;

/// List jobs, a page at a time
#[utoipa::path(get, path = "/jobs", params(JobFilter), responses((status = OK, body = JobPage)))]
pub(super) async fn list(
    State(master): State<Master>,
    caller: Caller,
    Query(mut filter): Query<JobFilter>,
) -> Result<Json<JobPage>, ApiError> {
    if !caller.is_admin && *filter.owner.get_or_insert(caller.name.clone()) != caller.name {
        return Err(ApiError::Forbidden("only an admin may list another user's jobs"));
    }
    // An empty list for a misspelt name would say that nobody uses the application.
    if let Some(wanted) = filter
        .app
        .clone()
        .filter(|it| !master.archive.index.has_application(it, filter.owner.as_deref()))
    {
        let check = master.state.read(move |control| control.check_application(&wanted));
        check.await?.map_err(CommandError::from)?;
    }
    let array = match filter.sweep {
        Some(array) => {
            Some(naming::find(&master, &caller, &JobRef::Own { id: array, index: None }).await?)
        }
        None => None,
    };
    Ok(Json(listing::page(&master, &caller, &filter, array).await?))
}

/// Show a job
#[utoipa::path(get, path = "/jobs/{id}", responses((status = OK, body = JobStatus)))]
pub(super) async fn status(
    State(master): State<Master>,
    caller: Caller,
    Path(wanted): Path<JobRef>,
) -> Result<Json<JobStatus>, ApiError> {
    naming::status(&master, &caller, &wanted).await.map(Json)
}

/// Follow a job
///
/// The job's status as a line of JSON, now and whenever it changes, until the job has ended.
#[utoipa::path(
    get, path = "/jobs/{id}/changes",
    responses((status = OK, body = JobStatus, content_type = "application/x-ndjson"))
)]
pub(super) async fn changes(
    State(master): State<Master>,
    caller: Caller,
    Path(wanted): Path<JobRef>,
) -> Result<impl IntoResponse, ApiError> {
    let id = naming::find(&master, &caller, &wanted).await?.attempt().job;
    let watch = master.watchers.subscribe(id);
    let lines = futures_util::stream::try_unfold((watch, None), move |(mut watch, last)| {
        let (master, caller) = (master.clone(), caller.clone());
        async move {
            let last: Option<JobStatus> = last;
            while !last.as_ref().is_some_and(|last| last.state.has_ended()) {
                if last.as_ref().is_some_and(|last| last.sweep.is_some()) {
                    tokio::time::sleep(SWEEP_PAUSE).await;
                }
                let status = naming::visible_status(&master, &caller, id).await?;
                let status = status.ok_or_else(|| ApiError::no_job(id))?;
                if last
                    .as_ref()
                    .is_none_or(|last| (last.state, &last.detail) != (status.state, &status.detail))
                {
                    let mut line = serde_json::to_vec(&status).map_err(std::io::Error::from)?;
                    line.push(b'\n');
                    return Ok(Some((Bytes::from(line), (watch, Some(status)))));
                }
                watch.changed().await;
            }
            Ok::<_, ApiError>(None)
        }
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

/// Say why a job waits, and why it ran where it did
#[utoipa::path(get, path = "/jobs/{id}/explanation", responses((status = OK, body = Explanation)))]
pub(super) async fn explain(
    State(master): State<Master>,
    caller: Caller,
    Path(wanted): Path<JobRef>,
) -> Result<Json<Explanation>, ApiError> {
    let attempt = naming::find(&master, &caller, &wanted).await?.attempt();
    let id = attempt.job;
    let explanation = master.view(vec![id], Control::explain).await?.pop().flatten();
    let (mut explanation, logs) =
        (explanation.ok_or(ApiError::no_job(&wanted))?, master.logs.clone());
    // Only a status has a member's index.
    explanation.label = naming::status(&master, &caller, &id.into()).await?.label;
    let notes = tokio::task::spawn_blocking(move || logs.notes(attempt));
    explanation.reasons.extend(notes.await?);
    for console in super::logs::consoles(&master, id).await?.iter().rev().take(CONSOLES_SHOWN).rev()
    {
        let lines: Vec<_> = console.lines().collect();
        let skipped = lines.len().saturating_sub(CONSOLE_LINES_SHOWN).max(1);
        let shown = lines.iter().take(1).chain(lines.iter().skip(skipped));
        explanation.reasons.push(shown.copied().collect::<Vec<_>>().join("\n"));
    }
    Ok(Json(explanation))
}

/// Cancel a job
///
/// Answers once the cancellation is durable; the job ends when its nodes are released.
#[utoipa::path(post, path = "/jobs/{id}/cancel", responses((status = OK, body = JobStatus)))]
pub(super) async fn cancel(
    State(master): State<Master>,
    caller: Caller,
    Path(wanted): Path<JobRef>,
) -> Result<Json<JobStatus>, ApiError> {
    let job = naming::find(&master, &caller, &wanted).await?;
    let command = |id| match *job.demand().owner == caller.name {
        true => Command::Cancel(id),
        false => Command::CancelAll {
            ids: vec![id],
            only_queued: false,
            by: caller.name.as_str().into(),
        },
    };
    change(&master, &caller, &job, command).await
}

/// Cancel several jobs at once
#[utoipa::path(post, path = "/jobs/cancel", request_body = JobList, responses((status = OK, body = Cancelled)))]
pub(super) async fn cancel_many(
    State(master): State<Master>,
    caller: Caller,
    Json(JobList { ids, only_queued }): Json<JobList>,
) -> Result<Json<Cancelled>, ApiError> {
    if ids.len() > MAX_PAGE {
        return Err(ApiError::bad_input(&format!("one request cancels at most {MAX_PAGE} jobs")));
    }
    let (mut known, mut unknown) = (Vec::new(), Vec::new());
    for found in naming::find_all(&master, &caller, &ids).await?.into_iter().zip(ids) {
        match found {
            (Some(id), _) => known.push(id),
            (None, wanted) => unknown.push(wanted),
        }
    }
    // A job that is named in two ways is answered for once.
    let mut seen = HashSet::new();
    known.retain(|id| seen.insert(*id));
    super::audit::detail(Vec::from_iter(known.iter().map(JobId::to_string)).join(", "));
    let by = caller.name.into();
    master.state.tell(Command::CancelAll { ids: known.clone(), only_queued, by }).await;
    let jobs = naming::statuses(&master, known).await?;
    Ok(Json(Cancelled { jobs, unknown }))
}

/// Hold a job
///
/// Takes a job out of the queue. Of a sweep, the members that have started run on.
#[utoipa::path(put, path = "/jobs/{id}/hold", responses((status = OK, body = JobStatus)))]
pub(super) async fn hold(
    State(master): State<Master>,
    caller: Caller,
    Path(wanted): Path<JobRef>,
) -> Result<Json<JobStatus>, ApiError> {
    let job = naming::find_submitted(&master, &caller, &wanted).await?;
    change(&master, &caller, &job, Command::Hold).await
}

/// Release a held job
#[utoipa::path(delete, path = "/jobs/{id}/hold", responses((status = OK, body = JobStatus)))]
pub(super) async fn release(
    State(master): State<Master>,
    caller: Caller,
    Path(wanted): Path<JobRef>,
) -> Result<Json<JobStatus>, ApiError> {
    let job = naming::find_submitted(&master, &caller, &wanted).await?;
    change(&master, &caller, &job, Command::Release).await
}

/// Save a resumable job
///
/// Answers once the order is durable. The job is then saved, gives back its nodes, and is
/// `checkpointed` until it is resumed. Of a sweep, this applies to the members that have started.
#[utoipa::path(post, path = "/jobs/{id}/checkpoint", responses((status = OK, body = JobStatus)))]
pub(super) async fn checkpoint(
    State(master): State<Master>,
    caller: Caller,
    Path(wanted): Path<JobRef>,
) -> Result<Json<JobStatus>, ApiError> {
    let job = naming::find(&master, &caller, &wanted).await?;
    change(&master, &caller, &job, Command::Checkpoint).await
}

/// Let a checkpointed job go on
#[utoipa::path(post, path = "/jobs/{id}/resume", params(Resume), responses((status = OK, body = JobStatus)))]
pub(super) async fn resume(
    State(master): State<Master>,
    caller: Caller,
    Path(wanted): Path<JobRef>,
    Query(Resume { rewind }): Query<Resume>,
) -> Result<Json<JobStatus>, ApiError> {
    let job = naming::find(&master, &caller, &wanted).await?;
    if rewind && *job.demand().owner != caller.name {
        return Err(ApiError::Forbidden(
            "only its owner may rewind a job, since it then repeats its work",
        ));
    }
    change(&master, &caller, &job, |id| Command::Resume { id, may_rewind: rewind }).await
}

async fn change(
    master: &Master,
    caller: &Caller,
    job: &Entry,
    command: impl FnOnce(JobId) -> Command,
) -> Result<Json<JobStatus>, ApiError> {
    let id = job.attempt().job;
    master.state.ask(command(id)).await??;
    naming::status(master, caller, &id.into()).await.map(Json)
}
