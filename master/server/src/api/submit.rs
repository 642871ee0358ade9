//! Submitting a job or an array.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use topcluster_api::{Accepted, Problem};
use topcluster_control::{Command, Receipt, Reply, Size, Submit, Submitter};
use topcluster_jsdl::{Document, MAX_DOCUMENT_BYTES, without_submitter};
use topcluster_model::staging::Target;

use super::caller::Caller;
use super::{ApiError, dependencies};
use crate::master::Master;
use crate::room;
use crate::turns::Subject;

const MAX_KEY_BYTES: usize = 255;
const SHORT_DOCUMENT_BYTES: usize = 4096;
/// However many users submit jobs to be sized, the master keeps cores for its other work.
static SIZING_THREADS: Semaphore = Semaphore::const_new(2);

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Terms {
    /// Ids, with commas between them, of jobs that must complete first.
    after_ok: Option<String>,
    /// Ids of jobs that must end first, in whatever way.
    after_any: Option<String>,
    /// Do not start until it is released.
    #[serde(default)]
    hold: bool,
    /// The most members of a sweep that run at once.
    #[param(value_type = Option<u32>, minimum = 1)]
    max_running: Option<NonZeroU32>,
    /// With a key that its owner has used, the answer is 200 and the first job. The header
    /// `Idempotency-Key` means the same.
    idempotency_key: Option<String>,
}

type Answer = Result<(StatusCode, Json<Accepted>), ApiError>;

/// Submit a job or a sweep
#[utoipa::path(
    post, path = "/jobs", params(Terms),
    request_body(content = String, content_type = "application/xml"),
    responses((status = CREATED, body = Accepted), (status = OK, body = Accepted))
)]
pub(super) async fn submit(
    State(master): State<Master>,
    caller: Caller,
    Query(mut terms): Query<Terms>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    if !master.config().is_embedded {
        if caller.is_root {
            return Err(ApiError::Forbidden(
                "a site runs no jobs as root; submit as an ordinary user",
            ));
        }
        room::check(&master.config().state_dir)?;
    }
    let header = headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()));
    terms.idempotency_key = terms.idempotency_key.or(header.map(Into::into));
    if terms.idempotency_key.as_ref().is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
        return Err(ApiError::bad_input(&format!(
            "an idempotency key has 1 to {MAX_KEY_BYTES} bytes"
        )));
    }
    let too_large = format!("a job document may have at most {MAX_DOCUMENT_BYTES} bytes");
    let source = axum::body::to_bytes(body, MAX_DOCUMENT_BYTES).await;
    let source = source.map_err(|_| ApiError::bad_input(&too_large))?;
    accept(master, caller, terms, source).await
}

async fn accept(master: Master, caller: Caller, terms: Terms, source: Bytes) -> Answer {
    let turn = match terms.idempotency_key.clone() {
        Some(key) => master.turns.take(Subject::Key { owner: caller.name.clone(), key }).await,
        None => None,
    };
    let (key, owner) = (terms.idempotency_key, &caller.name);
    let (document, receipt) = match examine_soon(&master, owner, key, &source).await? {
        Examined::Repeated(accepted) => return Ok((StatusCode::OK, Json(accepted))),
        Examined::New(document, receipt) => (document, receipt),
    };
    let groups = caller.image_groups(&master).await?;
    let submitter = Submitter { name: caller.name.as_str().into(), groups };
    let dependencies =
        dependencies::resolve(&master, &caller, document.first(), terms.after_ok, terms.after_any)
            .await?;
    let size = size(&master, &submitter, &document).await?;
    let (held, max_running) = (terms.hold, terms.max_running.map(Into::into));
    let submit =
        Submit { submitter, source, document, held, max_running, dependencies, size, receipt };
    let stored = async move { master.state.ask(Command::Submit(Box::new(submit))).await };
    let reply = match turn {
        // A task of its own keeps the key's turn until the job is stored, even if the caller hangs up.
        Some(turn) => tokio::spawn(async move { (stored.await, turn).0 }).await?,
        None => stored.await,
    };
    match reply?? {
        Reply::Accepted(accepted) => Ok((StatusCode::CREATED, Json(accepted))),
        _ => Err(ApiError::UnexpectedReply),
    }
}

enum Examined {
    New(Arc<Document>, Option<Receipt>),
    Repeated(Accepted),
}

/// Most documents take less time to examine than to hand to another thread.
async fn examine_soon(
    master: &Master,
    owner: &str,
    key: Option<String>,
    source: &Bytes,
) -> Result<Examined, ApiError> {
    // A range of hosts in a script, or a sweep's XPath, lets a short text stand for much work.
    let is_plain = |text: &str| text.starts_with('<') && !text.contains("Sweep");
    let is_short =
        source.len() <= SHORT_DOCUMENT_BYTES && str::from_utf8(source).is_ok_and(is_plain);
    let document = is_short.then(|| read(source)).transpose()?;
    if key.is_none() && document.as_ref().is_some_and(names_nothing_to_look_up) {
        return examine(master, owner, key, source, document);
    }
    let (master, owner, source) = (master.clone(), owner.to_owned(), source.clone());
    spawn_blocking(move || examine(&master, &owner, key, &source, document)).await?
}

fn read(source: &[u8]) -> Result<Arc<Document>, ApiError> {
    topcluster_jsdl::read(source).map(Arc::new).map_err(|error| ApiError::BadInput(error.into()))
}

fn names_nothing_to_look_up(document: &Arc<Document>) -> bool {
    let job = document.first();
    job.setup.staging.is_empty() && job.command.group.is_none() && document.uploads().count() == 0
}

/// Reads the document if need be, and makes the checks that need the disk or a directory server.
fn examine(
    master: &Master,
    owner: &str,
    key: Option<String>,
    source: &[u8],
    document: Option<Arc<Document>>,
) -> Result<Examined, ApiError> {
    let document = document.map_or_else(|| read(source), Ok)?;
    let receipt = key
        .map(|key| Receipt { key, digest: hex::encode(Sha256::digest(without_submitter(source))) });
    if let Some(Receipt { key, digest }) = &receipt
        && let Some(first) = master.archive.receipt(owner, key)?
    {
        if first.digest != *digest {
            let job = first.job;
            return Err(ApiError::Conflict(format!(
                "that idempotency key was used for job {job}, which had another document"
            )));
        }
        let warnings = document.warnings.iter().map(|it| Problem::at(it.line, &it.value)).collect();
        return Ok(Examined::Repeated(Accepted { id: first.job, warnings }));
    }
    super::files::check(master, owner, &document)?;
    let staging = &document.first().setup.staging;
    // Otherwise the job's results could not be kept once it has run.
    if staging.iter().any(|transfer| matches!(transfer.target, Some(Target::Submitter(_)))) {
        master.logs.check_share(owner)?;
    }
    master.archive.check_share(owner)??;
    master.archive.check_key(staging).map_err(|error| ApiError::bad_input(&error))?;
    Ok(Examined::New(document, receipt))
}

/// Chooses a size, if the document leaves it open.
async fn size(
    master: &Master,
    submitter: &Submitter,
    document: &Arc<Document>,
) -> Result<Option<Size>, ApiError> {
    if document.first().sizing.is_none() {
        return Ok(None);
    }
    let Reply::Sizing(request) =
        master.state.ask(Command::Size(submitter.clone(), document.clone())).await??
    else {
        return Err(ApiError::UnexpectedReply);
    };
    let (permit, began) = (SIZING_THREADS.acquire().await, Instant::now());
    let size = spawn_blocking(move || (request.solve(|| began.elapsed()), permit).0);
    size.await?.map(Some).map_err(ApiError::BadInput)
}
