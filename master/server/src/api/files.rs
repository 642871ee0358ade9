//! Sending files along with a job, and fetching those that it left.

use std::io;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::IntoResponse;
use nix::unistd::{Group, User};
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, SyncIoBridge};
use topcluster_api::{JobRef, KeptFile, Problem, SentFile};
use topcluster_control::Entry;
use topcluster_jsdl::{Document, Located};
use topcluster_model::staging::{Creation, Target, Transfer};

use super::caller::Caller;
use super::{ApiError, naming};
use crate::files::{FileError, Kept, Sent};
use crate::master::Master;
use crate::turns::Subject;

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
    let sent = Sent::of(&master.config(), &master.totals, &caller.name);
    let _turn = master.turns.take(Subject::Uploads { owner: caller.name }).await;
    let contents = SyncIoBridge::new(super::body::reader(body));
    match spawn_blocking(move || sent.put(contents)).await? {
        Ok(sha256) => Ok((StatusCode::CREATED, Json(SentFile { sha256 }))),
        Err(FileError::Io(error)) => Err(error.into()),
        Err(limit) => Err(ApiError::bad_input(&format!(
            "{limit}; name large ones by a path of the site or by a URL"
        ))),
    }
}

/// Checks that a document's uploads are there, and that its group is the owner's. Blocks.
pub(super) fn check(master: &Master, owner: &str, document: &Document) -> Result<(), ApiError> {
    let sent = Sent::of(&master.config(), &master.totals, owner);
    if let Some(upload) = document.uploads().find(|upload| sent.renew(&upload.sha256).is_err()) {
        let digest: String = upload.sha256.chars().take(64).collect();
        return Err(ApiError::bad_input(&format!("you have not uploaded {digest:?}")));
    }
    let Some(Located { value: name, line }) = &document.first().command.group else {
        return Ok(());
    };
    let own = User::from_name(owner).map_err(io::Error::from)?.map(|user| user.gid);
    if Group::from_name(name).map_err(io::Error::from)?.map(|group| group.gid) != own {
        let message = format!("a job runs with its submitter's primary group, not with {name:?}");
        return Err(ApiError::BadInput(Problem::at(*line, message)));
    }
    Ok(())
}

fn kept_files(master: &Master, job: &Entry) -> Kept {
    Kept::of(&master.config(), &master.totals, master.logs.clone(), job.attempt())
}

/// List the files that the master keeps of a job
#[utoipa::path(get, path = "/jobs/{id}/files", responses((status = OK, body = Vec<KeptFile>)))]
pub(super) async fn list(
    State(master): State<Master>,
    caller: Caller,
    Path(wanted): Path<JobRef>,
) -> Result<Json<Vec<KeptFile>>, ApiError> {
    let job = naming::find_submitted(&master, &caller, &wanted).await?;
    let id = job.attempt().job;
    let (kept, array) = (kept_files(&master, &job), job.member_of());
    let transfers =
        master.stored(move |it| it.whole_submission(id, array)).await?.payload.setup.staging;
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
    Ok(Json(files.await?))
}

/// Download a kept file, or a directory as a tar archive
#[utoipa::path(
    get, path = "/jobs/{id}/files/{index}",
    responses((status = OK, content_type = "application/octet-stream"))
)]
pub(super) async fn download(
    State(master): State<Master>,
    caller: Caller,
    Path((id, index)): Path<(JobRef, u16)>,
) -> Result<impl IntoResponse, ApiError> {
    let kept = kept_files(&master, &naming::find_submitted(&master, &caller, &id).await?);
    let found = spawn_blocking(move || kept.open(index)).await?;
    let (_, file) = found.ok_or_else(|| ApiError::NotFound(format!("file {index} of job {id}")))?;
    let body =
        Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from(file), READ_BYTES));
    Ok(([(CONTENT_TYPE, "application/octet-stream"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], body))
}
