//! Listing, following, holding and cancelling jobs.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use topcluster_model::JobId;

use super::ApiError;
use super::caller::Caller;
use crate::master::Master;
use crate::views::{
    Cancelled, Explanation, JobFilter, JobList, JobPage, JobState, JobStatus, MAX_PAGE,
};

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
    let page = master.state.ask(move |state| {
        filter.sweep.map(|sweep| caller.job(state, sweep)).transpose()?;
        Ok(Json(state.page(&filter)?))
    });
    page.await?
}

async fn current(master: &Master, caller: Caller, id: JobId) -> Result<JobStatus, ApiError> {
    master.state.ask(move |state| Ok(state.status(&*caller.job(state, id)?)?)).await?
}

/// Show a job
#[utoipa::path(get, path = "/jobs/{id}", responses((status = OK, body = JobStatus)))]
pub(super) async fn status(
    State(master): State<Master>,
    caller: Caller,
    Path(id): Path<JobId>,
) -> Result<Json<JobStatus>, ApiError> {
    current(&master, caller, id).await.map(Json)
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
    Path(id): Path<JobId>,
) -> Result<impl IntoResponse, ApiError> {
    let watch = master.watchers.subscribe(id);
    current(&master, caller.clone(), id).await?;
    let lines = futures_util::stream::try_unfold((watch, None), move |(mut watch, last)| {
        let (master, caller) = (master.clone(), caller.clone());
        async move {
            let last: Option<JobStatus> = last;
            while !last.as_ref().is_some_and(|last| last.state.has_ended()) {
                let status = current(&master, caller.clone(), id).await?;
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
    Path(id): Path<JobId>,
) -> Result<Json<Explanation>, ApiError> {
    let explain = move |state: &mut crate::state::State| {
        caller.job(state, id).map(|job| (state.explain(&job), job.attempt.id))
    };
    let ((mut explanation, attempt), logs) =
        (master.state.ask(explain).await??, master.logs.clone());
    let notes = tokio::task::spawn_blocking(move || logs.notes(attempt));
    explanation.reasons.extend(notes.await.map_err(std::io::Error::from)?);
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
    Path(id): Path<JobId>,
) -> Result<Json<JobStatus>, ApiError> {
    change(&master, caller, id, move |state, _| Ok(state.cancel(id)?)).await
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
    let canceller = caller.clone();
    let sorted = master.state.ask(move |state| {
        let (mut known, mut unknown) = (Vec::new(), Vec::new());
        for id in ids {
            match canceller.job(state, id).map(drop) {
                Ok(()) => known.push(id),
                Err(ApiError::NotFound(_)) => unknown.push(id),
                Err(error) => return Err(error),
            }
        }
        let cancel = if only_queued {
            crate::state::State::cancel_if_queued
        } else {
            crate::state::State::cancel
        };
        known.iter().try_for_each(|id| cancel(state, *id))?;
        Ok((known, unknown))
    });
    let (known, unknown) = sorted.await??;
    let jobs = master.state.ask(move |state| {
        known
            .into_iter()
            .map(|id| Ok(state.status(&*caller.job(state, id)?)?))
            .collect::<Result<_, ApiError>>()
    });
    Ok(Json(Cancelled { jobs: jobs.await??, unknown }))
}

/// Hold a job
///
/// Takes a job out of the queue. Of a sweep, the members that have started run on.
#[utoipa::path(put, path = "/jobs/{id}/hold", responses((status = OK, body = JobStatus)))]
pub(super) async fn hold(
    State(master): State<Master>,
    caller: Caller,
    Path(id): Path<JobId>,
) -> Result<Json<JobStatus>, ApiError> {
    change(&master, caller, id, |state, job| set_held(state, job, true)).await
}

/// Release a held job
#[utoipa::path(delete, path = "/jobs/{id}/hold", responses((status = OK, body = JobStatus)))]
pub(super) async fn release(
    State(master): State<Master>,
    caller: Caller,
    Path(id): Path<JobId>,
) -> Result<Json<JobStatus>, ApiError> {
    change(&master, caller, id, |state, job| set_held(state, job, false)).await
}

fn set_held(state: &mut crate::state::State, job: &JobStatus, held: bool) -> Result<(), ApiError> {
    let id = job.id;
    let objection = match job.member_of {
        Some(sweep) => format!("job {id} is a member of sweep {sweep}, which is held as a whole"),
        None if job.state.has_ended() => format!("job {id} has ended"),
        None if job.state != JobState::Queued && job.sweep.is_none() => {
            format!("job {id} has started")
        }
        None => return Ok(state.set_held(id, held)?),
    };
    Err(ApiError::Conflict(objection))
}

async fn change(
    master: &Master,
    caller: Caller,
    id: JobId,
    change: impl FnOnce(&mut crate::state::State, &JobStatus) -> Result<(), ApiError> + Send + 'static,
) -> Result<Json<JobStatus>, ApiError> {
    let changer = caller.clone();
    let changed = master.state.ask(move |state| {
        let before = state.status(&*changer.job(state, id)?)?;
        change(state, &before)
    });
    changed.await??;
    current(master, caller, id).await.map(Json)
}
