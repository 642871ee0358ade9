//! A job's output, as far as it has come or until the job ends.

use std::io;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::IntoResponse;
use serde::Deserialize;
use tokio::task::spawn_blocking;
use topcluster_engine::Phase;
use topcluster_model::{AttemptId, JobId, Stream};

use super::ApiError;
use super::caller::Caller;
use crate::master::Master;
use crate::watchers::Watch;

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// Answer until the job has ended.
    #[serde(default)]
    follow: bool,
    /// Bytes of the current attempt's log that the caller has already.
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
    offset: u64,
    /// When the caller asked. One who does not follow the job is not kept by a log that grows.
    length: u64,
    /// Absent unless the caller follows the job.
    watch: Option<Watch>,
}

/// Read a job's `stdout`, `stderr`, `deploy` or `console` log
///
/// For the first two, the headers `Topcluster-Attempt` and `Topcluster-Offset` say where it begins.
#[utoipa::path(
    get, path = "/jobs/{id}/logs/{stream}", params(Options),
    responses((status = OK, body = String))
)]
pub(super) async fn read(
    State(master): State<Master>,
    caller: Caller,
    Path((id, stream)): Path<(JobId, Stream)>,
    Query(Options { follow, offset, last }): Query<Options>,
) -> Result<impl IntoResponse, ApiError> {
    let mut start = None;
    let body = if stream == Stream::Deploy {
        deployments(&master, caller, id).await?.into()
    } else if stream == Stream::Console {
        progress(&master, caller, id).await?;
        consoles(&master, id).await?.concat().into()
    } else {
        let watch = follow.then(|| master.watchers.subscribe(id));
        let (attempt, _) = progress(&master, caller.clone(), id).await?;
        let length = master.logs.length(attempt, stream);
        let offset = last.map_or(offset, |last| length.saturating_sub(last).max(offset));
        start = Some([
            ("topcluster-attempt", attempt.number.to_string()),
            ("topcluster-offset", offset.to_string()),
        ]);
        let reader = Reader { master, caller, stream, attempt, offset, length, watch };
        Body::from_stream(futures_util::stream::try_unfold(reader, Reader::next))
    };
    Ok((
        [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")],
        start,
        body,
    ))
}

/// The job's current attempt, and whether the job has ended.
async fn progress(
    master: &Master,
    caller: Caller,
    id: JobId,
) -> Result<(AttemptId, bool), ApiError> {
    let progress = master.state.ask(move |state| {
        let job = caller.job(state, id)?;
        Ok((job.attempt.id, job.attempt.phase == Phase::Ended))
    });
    progress.await?
}

impl Reader {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, ApiError> {
        while self.watch.is_some() || self.offset < self.length {
            // Asked before reading, so that an empty piece after the end means that nothing follows.
            let (latest, ended) =
                progress(&self.master, self.caller.clone(), self.attempt.job).await?;
            let (logs, attempt, stream, offset) =
                (self.master.logs.clone(), self.attempt, self.stream, self.offset);
            let piece = spawn_blocking(move || logs.read(attempt, stream, offset));
            let piece = piece.await.map_err(io::Error::from)??;
            if !piece.is_empty() {
                self.offset += piece.len() as u64;
                return Ok(Some((piece.into(), self)));
            }
            match &mut self.watch {
                Some(_) if latest != attempt => (self.attempt, self.offset) = (latest, 0),
                Some(watch) if !ended => watch.changed().await,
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

async fn deployments(master: &Master, caller: Caller, id: JobId) -> Result<Vec<u8>, ApiError> {
    let found = master.state.ask(move |state| {
        let job = caller.job(state, id)?;
        let nodes: Vec<_> = job.attempt.nodes.iter().map(|node| state.node_name(node)).collect();
        Ok::<_, ApiError>((job.attempt.id, nodes, job.demand.needs.clone()))
    });
    let (attempt, nodes, needs) = found.await??;
    let logs = master.logs.clone();
    let deployments = spawn_blocking(move || logs.deployments(attempt));
    let mut text = Vec::new();
    for deployment in deployments.await.map_err(io::Error::from)?? {
        let app = needs.stack.iter().find(|app| *app.digest == deployment.source);
        let what = app.map_or(&*deployment.source, |app| &app.label);
        let node = nodes.get(deployment.rank).map_or("", String::as_str);
        text.extend(format!("==> {what} on {node} <==\n").bytes().chain(deployment.text));
    }
    Ok(text)
}
