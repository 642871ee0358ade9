//! Submitting, listing, following and cancelling jobs.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Deserialize;
use topcluster_engine::{Event, Purpose};
use topcluster_jsdl::{JobDescription, MAX_DOCUMENT_BYTES};
use topcluster_model::JobId;

use super::ApiError;
use super::caller::Caller;
use crate::master::{Master, Role};
use crate::views::{Accepted, Explanation, JobPage, JobStatus, Problem};

/// Jobs looked at for one page at most, since the state driver does the looking.
const MAX_PAGE: usize = 500;

pub(super) async fn submit(
    State(master): State<Master>,
    caller: Caller,
    body: Body,
) -> Result<(StatusCode, Json<Accepted>), ApiError> {
    if caller.is_root && master.role == Role::Site {
        return Err(ApiError::Forbidden("a site runs no jobs as root; submit as an ordinary user"));
    }
    let too_large = format!("a job document may have at most {MAX_DOCUMENT_BYTES} bytes");
    let bytes = axum::body::to_bytes(body, MAX_DOCUMENT_BYTES).await;
    let bytes = bytes.map_err(|_| ApiError::bad_input(&too_large))?;
    let read = tokio::task::spawn_blocking(move || read_job(&bytes));
    let (mut job, mut warnings) = read.await.map_err(std::io::Error::from)??;
    let role = master.role;
    let accept = move |state: &mut crate::state::State| {
        if role == Role::Embedded {
            warnings.extend(run_here(state, &mut job));
        }
        let id = state.submit(&caller.name, Purpose::Payload, &job)?;
        Ok::<_, ApiError>(Accepted { id, warnings })
    };
    Ok((StatusCode::CREATED, Json(master.state.ask(accept).await??)))
}

fn read_job(bytes: &[u8]) -> Result<(JobDescription, Vec<Problem>), ApiError> {
    let document =
        topcluster_jsdl::read(bytes).map_err(|error| ApiError::BadInput(error.into()))?;
    if document.is_sweep() {
        let count = document.job_count();
        let message = format!("this is a sweep of {count} jobs, and sweeps cannot be run yet");
        return Err(ApiError::bad_input(&message));
    }
    let warnings =
        document.warnings.iter().map(|warning| Problem::at(warning.line, &warning.value));
    Ok((document.first().clone(), warnings.collect()))
}

/// Adapts a job to the caller's own machine: it runs in the current directory, and what the
/// machine has installed is the caller's business.
fn run_here(state: &crate::state::State, job: &mut JobDescription) -> Option<Problem> {
    let directory = job.command.working_directory.as_deref().unwrap_or(".");
    if let Ok(directory) = std::path::absolute(directory) {
        job.command.working_directory = Some(directory.to_string_lossy().into());
    }
    let has_executable = job.command.executable.is_some();
    let application = job.application.take_if(|_| has_executable && state.repository.is_empty())?;
    let name = application.value.name;
    let message = format!("no template was given for `{name}`, so it is taken to be installed");
    Some(Problem::at(application.line, message))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Filter {
    /// An admin sees everybody's jobs without it.
    owner: Option<String>,
    after: Option<JobId>,
    limit: Option<usize>,
}

pub(super) async fn list(
    State(master): State<Master>,
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<Json<JobPage>, ApiError> {
    let owner = match filter.owner {
        owner if caller.is_admin => owner,
        Some(owner) if owner != caller.name => {
            return Err(ApiError::Forbidden("only an admin may list another user's jobs"));
        }
        _ => Some(caller.name.clone()),
    };
    let limit = filter.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE);
    let page = master.state.ask(move |state| {
        let ids = state.job_ids(owner.as_deref(), filter.after.unwrap_or(JobId(0))).take(limit);
        let status = |id: Result<_, _>| Ok(state.status(&*caller.job(state, id?)?)?);
        let jobs = ids.map(status).collect::<Result<Vec<JobStatus>, ApiError>>()?;
        let next = jobs.last().filter(|_| jobs.len() == limit).map(|job| job.id);
        Ok(Json(JobPage { jobs, next }))
    });
    page.await?
}

async fn current(master: &Master, caller: Caller, id: JobId) -> Result<JobStatus, ApiError> {
    master.state.ask(move |state| Ok(state.status(&*caller.job(state, id)?)?)).await?
}

pub(super) async fn status(
    State(master): State<Master>,
    caller: Caller,
    Path(id): Path<JobId>,
) -> Result<Json<JobStatus>, ApiError> {
    current(&master, caller, id).await.map(Json)
}

/// The job's status as a line of JSON, now and whenever it changes, until the job has ended.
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

pub(super) async fn explain(
    State(master): State<Master>,
    caller: Caller,
    Path(id): Path<JobId>,
) -> Result<Json<Explanation>, ApiError> {
    master.state.ask(move |state| Ok(Json(state.explain(&*caller.job(state, id)?)))).await?
}

/// Answers once the cancellation is durable; the job ends when its nodes are released.
pub(super) async fn cancel(
    State(master): State<Master>,
    caller: Caller,
    Path(id): Path<JobId>,
) -> Result<Json<JobStatus>, ApiError> {
    let canceller = caller.clone();
    let cancel = master.state.ask(move |state| {
        canceller.job(state, id)?;
        state.handle(Event::Cancel(id));
        Ok::<_, ApiError>(())
    });
    cancel.await??;
    current(&master, caller, id).await.map(Json)
}
