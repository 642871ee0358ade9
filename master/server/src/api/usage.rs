//! Usage by user and project, from the records of jobs that have ended.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use topcluster_api::Usage;
use topcluster_control::{Job, Submission};
use topcluster_engine::Time;
use topcluster_model::JobId;

use super::ApiError;
use super::caller::Caller;
use crate::archive::EarlierRun;
use crate::master::Master;
use crate::store::{Store, StoreError, Table, job_key};

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Period {
    /// Of the jobs' ends, in UTC.
    #[serde(default, with = "humantime_serde")]
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<SystemTime>,
    #[serde(default, with = "humantime_serde")]
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<SystemTime>,
}

/// Report usage by user and project
///
/// Only an admin sees other users' rows.
#[utoipa::path(get, path = "/usage", params(Period), responses((status = OK, body = Vec<Usage>)))]
pub(super) async fn report(
    State(master): State<Master>,
    caller: Caller,
    Query(period): Query<Period>,
) -> Result<Json<Vec<Usage>>, ApiError> {
    Ok(Json(master.stored(move |it| add_up(&it.store, &caller, &period)).await?))
}

fn add_up(store: &Store, caller: &Caller, period: &Period) -> Result<Vec<Usage>, StoreError> {
    let since = period.since.and_then(|since| since.duration_since(UNIX_EPOCH).ok());
    let since = since.unwrap_or_default().as_secs().to_be_bytes();
    let is_later =
        |ended: Time| period.until.is_some_and(|until| UNIX_EPOCH + ended.since_epoch() >= until);
    let mut rows = BTreeMap::new();
    let mut count = |run: EarlierRun| {
        let (user, project) = (run.owner.to_string(), run.project.clone());
        let new = Usage { user: user.clone(), project: project.clone(), ..Usage::default() };
        add(rows.entry((user, project)).or_insert(new), &run);
    };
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
            .into_iter()
            .for_each(&mut count);
    }
    for run in store.scan(Table::EARLIER_RUNS, b"", &since) {
        let run: EarlierRun = run?;
        if is_later(run.ended) {
            break;
        }
        if caller.may_see(&run.owner) {
            count(run);
        }
    }
    Ok(rows.into_values().collect())
}

fn add(usage: &mut Usage, EarlierRun { nodes, marks, earlier, .. }: &EarlierRun) {
    let hours_until = |end: Option<Time>| {
        marks.bound.zip(end).map_or(0.0, |(bound, end)| (end - bound).as_secs_f64() / 3600.0)
    };
    usage.jobs += 1;
    if let Some(earlier) = earlier {
        usage.core_hours += earlier.core_hours;
        usage.virtual_core_hours += earlier.core_hours;
        usage.preparation_core_hours += earlier.preparation_core_hours;
    }
    for node in nodes {
        let core_hours = f64::from(node.cores) * hours_until(marks.stopped);
        usage.core_hours += core_hours;
        usage.virtual_core_hours += if node.image.is_some() { core_hours } else { 0.0 };
        usage.preparation_core_hours +=
            f64::from(node.cores) * hours_until(marks.started.or(marks.stopped));
    }
}
