//! Submitting a job or a sweep.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use topcluster_engine::{Name, Purpose};
use topcluster_jsdl::{Document, MAX_DOCUMENT_BYTES, without_submitter};
use topcluster_model::staging::Target;
use topcluster_model::{Condition, Dependency, JobId};

use super::ApiError;
use super::caller::Caller;
use crate::dependencies::{self, SchedulerJobs, Waits};
use crate::embedded::run_here;
use crate::master::{Master, Role};
use crate::room;
use crate::sizing::Choice;
use crate::state::{self, Receipt};
use crate::submission::Submission;
use crate::views::{Accepted, Problem};

const MAX_DEPENDENCIES: usize = 1000;
const MAX_KEY_BYTES: usize = 255;

#[derive(Default, Deserialize, utoipa::IntoParams)]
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

impl Terms {
    pub(super) fn with_key(idempotency_key: Option<String>) -> Self {
        Self { idempotency_key, ..Self::default() }
    }
}

struct Request {
    caller: Caller,
    groups: Vec<Name>,
    terms: Terms,
    source: Bytes,
    document: Arc<Document>,
    scheduler_jobs: SchedulerJobs,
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
    if caller.is_root && master.role == Role::Site {
        return Err(ApiError::Forbidden("a site runs no jobs as root; submit as an ordinary user"));
    }
    if master.role == Role::Site {
        room::check(&master.config.state_dir)?;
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
    let bytes = source.clone();
    let read = tokio::task::spawn_blocking(move || topcluster_jsdl::read(&bytes));
    let document = read.await.map_err(std::io::Error::from)?;
    let document = Arc::new(document.map_err(|error| ApiError::BadInput(error.into()))?);
    super::files::vet(&master, &caller, document.clone()).await?;
    // Or its results could not be kept once it has run.
    if document
        .first()
        .setup
        .staging
        .iter()
        .any(|it| matches!(it.target, Some(Target::Submitter(_))))
    {
        master.logs.check_share(&caller.name)?;
    }
    let groups = match master.role {
        Role::Site => caller.groups().await?,
        Role::Embedded => Vec::new(),
    };
    let scheduler_jobs = match &document.first().order {
        Some(order) if order.value.terms.len() > MAX_DEPENDENCIES => {
            return Err(too_many_dependencies());
        }
        Some(order) => dependencies::look_up(&*master.scheduler, &order.value).await?,
        None => SchedulerJobs::new(),
    };
    let request = Request { caller, groups, terms, source, document, scheduler_jobs };
    let size = request.size(&master).await;
    master.state.ask(move |state| request.answer(state, size)).await?
}

fn too_many_dependencies() -> ApiError {
    ApiError::bad_input(&format!("a job may depend on at most {MAX_DEPENDENCIES} others"))
}

impl Request {
    /// Nothing if the document states its size.
    async fn size(&self, master: &Master) -> Result<Option<Choice>, ApiError> {
        let Some(sizing) = &self.document.first().sizing else { return Ok(None) };
        if self.document.is_sweep() {
            let message = "a sweep cannot be sized; choose its size with `topcluster predict`";
            return Err(ApiError::BadInput(Problem::at(sizing.line, message)));
        }
        let (owner, groups) = (self.caller.name.clone(), self.groups.clone());
        let mut job = self.document.first().clone();
        let question = master.state.ask(move |state| {
            run_here(state, &mut job);
            state.sizing_question(&owner, &groups, job)
        });
        let Some(question) = question.await?? else { return Ok(None) };
        question.answer().await?.map(Some).map_err(ApiError::BadInput)
    }

    /// A repeated request gets its first answer, even if the job could no longer be sized.
    fn answer(&self, state: &mut state::State, size: Result<Option<Choice>, ApiError>) -> Answer {
        let warnings = self.document.warnings.iter();
        let mut warnings: Vec<_> = warnings.map(|it| Problem::at(it.line, &it.value)).collect();
        let (owner, key) = (&self.caller.name, self.terms.idempotency_key.as_ref());
        let digest = || hex::encode(Sha256::digest(without_submitter(&self.source)));
        if let Some(Receipt { job, digest: first }) =
            key.map(|key| state.receipt(owner, key)).transpose()?.flatten()
        {
            if first != digest() {
                let message = format!(
                    "that idempotency key was used for job {job}, which had another document"
                );
                return Err(ApiError::Conflict(message));
            }
            return Ok((StatusCode::OK, Json(Accepted { id: job, warnings })));
        }
        let id = self.accept(state, size?, &mut warnings)?;
        if let Some(key) = key {
            state.keep_receipt(owner, key, &Receipt { job: id, digest: digest() })?;
        }
        Ok((StatusCode::CREATED, Json(Accepted { id, warnings })))
    }

    fn accept(
        &self,
        state: &mut state::State,
        size: Option<Choice>,
        warnings: &mut Vec<Problem>,
    ) -> Result<JobId, ApiError> {
        let Self { caller, terms, document, .. } = self;
        let most = state.config.jobs.max_per_user;
        if state.open_count(&caller.name) >= most {
            return Err(ApiError::OverLimit(format!(
                "you have {most} jobs that have not ended, which is the site's limit; a sweep counts as one"
            )));
        }
        state.room_for_records(&caller.name)??;
        let mut job = document.first().clone();
        warnings.extend(run_here(state, &mut job));
        let waits = self.waits(state)?;
        let forecast = size.map(|size| size.apply(&mut job, warnings));
        let (demand, submission) =
            state.admit(&caller.name, &self.groups, Purpose::Payload, &job)?;
        let submission = Submission {
            forecast,
            awaits: waits.in_scheduler.clone(),
            indices: document.array().cloned(),
            ..submission
        };
        warnings.extend(state.dropped_directives(&job));
        let id = if document.is_sweep() {
            let max_running = terms.max_running.map(Into::into).or(document.max_running());
            state.accept_sweep(&self.source, document.clone(), (demand, submission), max_running)?
        } else {
            state.accept(demand, &submission)?
        };
        state.gate(id, terms.hold || job.held, waits)?;
        Ok(id)
    }

    fn waits(&self, state: &state::State) -> Result<Waits, ApiError> {
        let job = self.document.first();
        let mut after: Vec<_> = job.dependencies.iter().map(|it| it.value).collect();
        let Terms { after_ok, after_any, .. } = &self.terms;
        for (ids, condition) in [(after_ok, Condition::Completed), (after_any, Condition::Ended)] {
            for id in ids.iter().flat_map(|ids| ids.split(',')) {
                let job = id.trim().parse().map_err(|error| ApiError::bad_input(&error))?;
                after.push(Dependency { job, condition });
            }
        }
        if after.len() > MAX_DEPENDENCIES {
            return Err(too_many_dependencies());
        }
        for dependency in &after {
            self.caller.job(state, dependency.job).map_err(|error| ApiError::bad_input(&error))?;
        }
        let resolve = |order| state.resolve_order(&self.caller.name, order, &self.scheduler_jobs);
        let mut waits = job.order.as_ref().map(resolve).transpose()?.unwrap_or_default();
        waits.all.extend(after);
        Ok(waits)
    }
}
