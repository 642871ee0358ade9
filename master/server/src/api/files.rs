//! Sending files along with a job, and fetching those that it left.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use nix::unistd::{Group, User};
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};
use topcluster_jsdl::{Document, Located};
use topcluster_model::JobId;
use topcluster_model::staging::{Creation, Target, Transfer};

use super::ApiError;
use super::caller::Caller;
use crate::files::{Kept, Sent};
use crate::master::Master;
use crate::views::{KeptFile, Problem, SentFile};

const READ_BYTES: usize = 256 << 10;

/// Upload a file, or a directory as a tar archive, for a job to name in its `uploads`
#[utoipa::path(
    post, path = "/uploads", request_body(content_type = "application/octet-stream"),
    responses((status = CREATED, body = SentFile))
)]
pub(super) async fn upload(
    State(master): State<Master>,
    caller: Caller,
    body: Body,
) -> Result<(StatusCode, Json<SentFile>), ApiError> {
    let sent = Sent::of(&master, &caller.name);
    let contents =
        SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
    match spawn_blocking(move || sent.put(contents)).await.map_err(io::Error::from)? {
        Err(error) if error.kind() == ErrorKind::QuotaExceeded => Err(ApiError::bad_input(&error)),
        result => Ok((StatusCode::CREATED, Json(SentFile { sha256: result? }))),
    }
}

/// What of a submission needs the disk or a directory server, and so not the state driver.
pub(super) async fn vet(
    master: &Master,
    caller: &Caller,
    document: Arc<Document>,
) -> Result<(), ApiError> {
    if document.uploads().next().is_none() && document.first().command.group.is_none() {
        return Ok(());
    }
    let (sent, owner) = (Sent::of(master, &caller.name), caller.name.clone());
    let vet = move || {
        if let Some(upload) = document.uploads().find(|upload| sent.renew(&upload.sha256).is_err())
        {
            let digest: String = upload.sha256.chars().take(64).collect();
            return Err(ApiError::bad_input(&format!("you have not uploaded {digest:?}")));
        }
        let Some(Located { value: name, line }) = &document.first().command.group else {
            return Ok(());
        };
        let own = User::from_name(&owner).map_err(io::Error::from)?.map(|user| user.gid);
        if Group::from_name(name).map_err(io::Error::from)?.map(|group| group.gid) != own {
            let message =
                format!("a job runs with its submitter's primary group, not with {name:?}");
            return Err(ApiError::BadInput(Problem::at(*line, message)));
        }
        Ok(())
    };
    spawn_blocking(vet).await.map_err(io::Error::from)?
}

async fn staging(
    master: &Master,
    caller: Caller,
    id: JobId,
) -> Result<(Kept, Vec<Transfer>), ApiError> {
    let found = master.state.ask(move |state| {
        let attempt = caller.job(state, id)?.attempt.id;
        Ok::<_, ApiError>((attempt, state.description(id)?.payload.setup.staging))
    });
    let (attempt, transfers) = found.await??;
    Ok((Kept::of(master, attempt), transfers))
}

/// List the files that the master keeps of a job
#[utoipa::path(get, path = "/jobs/{id}/files", responses((status = OK, body = Vec<KeptFile>)))]
pub(super) async fn list(
    State(master): State<Master>,
    caller: Caller,
    Path(id): Path<JobId>,
) -> Result<Json<Vec<KeptFile>>, ApiError> {
    let (kept, transfers) = staging(&master, caller, id).await?;
    let describe = move |(index, transfer): (u16, Transfer)| {
        let (name, creation, undelivered) = match transfer.target? {
            Target::Submitter(name) => (name, transfer.creation, false),
            Target::Remote(_) => (transfer.name, Creation::Overwrite, true),
        };
        let (kind, file) = kept.open(index)?;
        Some(KeptFile {
            index,
            name,
            kind,
            bytes: file.metadata().ok()?.len(),
            creation,
            undelivered,
        })
    };
    let files = spawn_blocking(move || (0..).zip(transfers).filter_map(describe).collect());
    Ok(Json(files.await.map_err(io::Error::from)?))
}

/// Download a kept file, or a directory as a tar archive
#[utoipa::path(
    get, path = "/jobs/{id}/files/{index}",
    responses((status = OK, content_type = "application/octet-stream"))
)]
pub(super) async fn download(
    State(master): State<Master>,
    caller: Caller,
    Path((id, index)): Path<(JobId, u16)>,
) -> Result<impl IntoResponse, ApiError> {
    // The job's description is not read here: it grows with the number of files.
    let attempt = master.state.ask(move |state| caller.job(state, id).map(|job| job.attempt.id));
    let kept = Kept::of(&master, attempt.await??);
    let found = spawn_blocking(move || kept.open(index)).await.map_err(io::Error::from)?;
    let (_, file) = found.ok_or_else(|| ApiError::NotFound(format!("file {index} of job {id}")))?;
    let body =
        Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from(file), READ_BYTES));
    Ok(([(CONTENT_TYPE, "application/octet-stream"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], body))
}
