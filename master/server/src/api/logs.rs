//! A job's output, as far as it has come or until the job ends.

use std::io;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tokio::task::spawn_blocking;
use topcluster_api::JobRef;
use topcluster_control::Entry;
use topcluster_model::{AttemptId, JobId, Stream};

use super::caller::Caller;
use super::{ApiError, naming};
use crate::master::Master;
use crate::watchers::Watch;

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// Answer until the job has ended.
    #[serde(default)]
    follow: bool,
    /// Read only this attempt's log, or with 0 only the current one's. A followed answer then ends
    /// with the attempt, and is 204 if the job has ended without such an attempt.
    attempt: Option<u32>,
    /// Bytes of the attempt's log that the caller has already.
    #[serde(default)]
    offset: u64,
    /// Begin at most this many bytes before the present end.
    last: Option<u64>,
}

struct Reader {
    master: Master,
    caller: Caller,
    stream: Stream,
    attempt: AttemptId,
    /// The answer does not go on with a later attempt.
    is_pinned: bool,
    offset: u64,
    /// When the caller asked. One who does not follow the job is not kept by a log that grows.
    length: u64,
    /// Absent unless the caller follows the job.
    watch: Option<Watch>,
}

/// Read a job's `stdout`, `stderr`, `deploy` or `console` log
///
/// For the first two, the headers `Topcluster-Attempt` and `Topcluster-Offset` say where it begins,
/// and `Topcluster-Last` is `true` if the job had ended with that attempt.
#[utoipa::path(
    get, path = "/jobs/{id}/logs/{stream}", params(Options),
    responses((status = OK, body = String), (status = NO_CONTENT))
)]
pub(super) async fn read(
    State(master): State<Master>,
    caller: Caller,
    Path((job, stream)): Path<(JobRef, Stream)>,
    Query(Options { follow, attempt: wanted, offset, last }): Query<Options>,
) -> Result<Response, ApiError> {
    let mut start = None;
    let body = if stream == Stream::Deploy {
        deployments(&master, &naming::find(&master, &caller, &job).await?).await?.into()
    } else if stream == Stream::Console {
        let id = naming::find(&master, &caller, &job).await?.attempt().job;
        consoles(&master, id).await?.concat().into()
    } else {
        let job = naming::find_submitted(&master, &caller, &job).await?;
        let id = job.attempt().job;
        let watch = follow.then(|| master.watchers.subscribe(id));
        let attempt = AttemptId {
            job: id,
            number: wanted.filter(|number| *number > 0).unwrap_or(job.attempt().number),
        };
        if attempt > job.attempt() && job.outcome().is_some() {
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        let length = master.logs.length(attempt, stream);
        let offset = last.map_or(offset, |last| length.saturating_sub(last).max(offset));
        start = Some([
            ("topcluster-attempt", attempt.number.to_string()),
            ("topcluster-offset", offset.to_string()),
            ("topcluster-last", (attempt == job.attempt() && job.outcome().is_some()).to_string()),
        ]);
        let reader = Reader {
            master,
            caller,
            stream,
            attempt,
            is_pinned: wanted.is_some(),
            offset,
            length,
            watch,
        };
        Body::from_stream(futures_util::stream::try_unfold(reader, Reader::next))
    };
    Ok((
        [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")],
        start,
        body,
    )
        .into_response())
}

impl Reader {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, ApiError> {
        while self.watch.is_some() || self.offset < self.length {
            // Asked before reading, so that an empty piece after the end means that nothing follows.
            let job = self.caller.job(&self.master, self.attempt.job).await?;
            let (is_outdated, ended) = (job.attempt() > self.attempt, job.outcome().is_some());
            let (logs, attempt, stream, offset) =
                (self.master.logs.clone(), self.attempt, self.stream, self.offset);
            let piece = spawn_blocking(move || logs.read(attempt, stream, offset));
            let piece = piece.await??;
            if !piece.is_empty() {
                self.offset += piece.len() as u64;
                return Ok(Some((piece.into(), self)));
            }
            match &mut self.watch {
                Some(_) if is_outdated && !self.is_pinned => {
                    (self.attempt.number, self.offset) = (attempt.number + 1, 0)
                }
                Some(watch) if !ended && !is_outdated => watch.changed().await,
                _ => break,
            }
        }
        Ok(None)
    }
}

/// The caller must be allowed to see the job.
pub(super) async fn consoles(master: &Master, id: JobId) -> io::Result<Vec<String>> {
    let logs = master.logs.clone();
    spawn_blocking(move || logs.consoles(id)).await?
}

async fn deployments(master: &Master, job: &Entry) -> Result<Vec<u8>, ApiError> {
    let (attempt, needs) = (job.attempt(), &job.demand().needs);
    let nodes = master.view(vec![attempt.job], |control, job| control.status(job).nodes).await?;
    let nodes = nodes.into_iter().flatten().next().unwrap_or_default();
    let logs = master.logs.clone();
    let deployments = spawn_blocking(move || logs.deployments(attempt));
    let mut text = Vec::new();
    for deployment in deployments.await?? {
        let app = needs.stack.iter().find(|app| *app.digest == deployment.source);
        let what = app.map_or(&*deployment.source, |app| &app.label);
        let node = nodes.get(deployment.rank).map_or("", |node| &node.name);
        text.extend(format!("==> {what} on {node} <==\n").bytes().chain(deployment.text));
    }
    Ok(text)
}
