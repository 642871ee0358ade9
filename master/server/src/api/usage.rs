//! What ran where, from the records of jobs that have ended.

use std::time::{SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use topcluster_api::{BadUsageKey, Usage, UsageKey};
use topcluster_control::{Job, Submission};
use topcluster_engine::Time;
use topcluster_model::JobId;

use super::ApiError;
use super::caller::Caller;
use crate::archive::EarlierRun;
use crate::master::Master;
use crate::store::{Store, StoreError, Table, job_key};
use crate::usage::Rows;

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Terms {
    /// Any of `user`, `account`, `image` and `application`, with commas between them. The first two by default.
    by: Option<String>,
    /// Of the jobs' ends, in UTC.
    #[serde(default, with = "humantime_serde")]
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<SystemTime>,
    #[serde(default, with = "humantime_serde")]
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<SystemTime>,
}

/// Report what ran where, and what the pool saved
///
/// Only an admin sees other users' jobs.
#[utoipa::path(get, path = "/usage", params(Terms), responses((status = OK, body = Vec<Usage>)))]
pub(super) async fn report(
    State(master): State<Master>,
    caller: Caller,
    Query(terms): Query<Terms>,
) -> Result<Json<Vec<Usage>>, ApiError> {
    let by: Result<_, BadUsageKey> = match &terms.by {
        Some(keys) => keys.split(',').map(str::parse).collect(),
        None => Ok(UsageKey::USUAL.to_vec()),
    };
    let rows = Rows::by(by.map_err(|error| ApiError::bad_input(&error))?);
    Ok(Json(master.stored(move |it| add_up(&it.store, &caller, &terms, rows)).await?))
}

fn add_up(
    store: &Store,
    caller: &Caller,
    period: &Terms,
    mut rows: Rows,
) -> Result<Vec<Usage>, StoreError> {
    let since = period.since.and_then(|since| since.duration_since(UNIX_EPOCH).ok());
    let since = since.unwrap_or_default().as_secs().to_be_bytes();
    let is_later =
        |ended: Time| period.until.is_some_and(|until| UNIX_EPOCH + ended.since_epoch() >= until);
    for entry in store.scan(Table::EXPIRY, b"", &since) {
        let (ended, id): (Time, JobId) = entry?;
        if is_later(ended) {
            break;
        }
        let job = store.get::<Job>(Table::ENDED_JOBS, job_key(id))?;
        let Some(job) = job.filter(|job| caller.may_see(&job.demand.owner)) else { continue };
        // A job that was rerun is listed for each of its ends, and its record is of the last.
        let submission = store.get::<Submission>(Table::SUBMISSIONS, job_key(id))?;
        EarlierRun::of(&job, submission)
            .filter(|run| run.ended <= ended)
            .inspect(|run| rows.count(run));
    }
    for run in store.scan(Table::EARLIER_RUNS, b"", &since) {
        let run: EarlierRun = run?;
        if is_later(run.ended) {
            break;
        }
        if caller.may_see(&run.owner) {
            rows.count(&run);
        }
    }
    Ok(rows.finish())
}
