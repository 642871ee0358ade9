//! Running again what has failed.

use std::ops::Range;

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::Deserialize;
use tokio::task::spawn_blocking;
use topcluster_api::{JobRef, Problem, Reopened};
use topcluster_control::{
    ArrayParts, Command, CommandError, Entry, History, Job, NoRerun, Obstacle, Rerun, Submitter,
};
use topcluster_model::JobId;
use topcluster_model::staging::{Source, Upload};

use super::caller::Caller;
use super::{ApiError, naming};
use crate::files::Sent;
use crate::master::Master;
use crate::room;
use crate::store::{Table, job_key};
use crate::turns::Subject;

/// An array may end while its rerun is gathered.
const TRIES: usize = 3;

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Options {
    /// Of a sweep, rerun the cancelled members too.
    cancelled: bool,
}

/// Rerun a job that did not complete, or the failed members of a sweep
///
/// They keep their ids. The jobs that failed because they depend on them wait again.
#[utoipa::path(
    post, path = "/jobs/{id}/rerun", params(Options), responses((status = OK, body = Reopened))
)]
pub(super) async fn rerun(
    State(master): State<Master>,
    caller: Caller,
    Path(wanted): Path<JobRef>,
    Query(Options { cancelled }): Query<Options>,
) -> Result<Json<Reopened>, ApiError> {
    let entry = naming::find_submitted(&master, &caller, &wanted).await?;
    if *entry.demand().owner != caller.name {
        return Err(ApiError::Forbidden("only its owner may rerun a job"));
    }
    if !master.config().is_embedded {
        room::check(&master.config().state_dir)?;
    }
    // A task of its own keeps the owner's turn until the rerun is stored, even if the caller hangs up.
    let reopened = tokio::spawn(async move {
        let _turn = master.turns.take(Subject::Reruns { owner: caller.name.clone() }).await;
        let reopen = async || reopen(&master, &caller, entry.attempt().job, cancelled).await;
        for _ in 1..TRIES {
            match reopen().await {
                Err(ApiError::Command(CommandError::Rerun(NoRerun::Outdated(_)))) => {}
                done => return done,
            }
        }
        reopen().await
    });
    reopened.await?.map(Json)
}

async fn reopen(
    master: &Master,
    caller: &Caller,
    id: JobId,
    with_cancelled: bool,
) -> Result<Reopened, ApiError> {
    let owner =
        Submitter { name: caller.name.as_str().into(), groups: caller.image_groups(master).await? };
    let sent = Sent::of(&master.config(), &master.totals, &caller.name);
    let (entry, records) =
        (caller.job(master, id).await?, Records { master: master.clone(), sent });
    let rerun = spawn_blocking(move || {
        records.master.archive.check_share(&owner.name)??;
        Rerun::gather(&records, owner, &entry, with_cancelled)
    });
    let rerun = rerun.await??;
    let dependents = Vec::from_iter(rerun.dependents.iter().copied());
    let warning = |(id, obstacle)| Problem::at(0, format!("job {id} stays failed: {obstacle}"));
    let warnings = rerun.left_out.iter().map(warning).collect();
    master.state.ask(Command::Rerun(Box::new(rerun))).await??;
    Ok(Reopened { job: naming::status(master, caller, &id.into()).await?, dependents, warnings })
}

/// One owner's records and files. All of it blocks.
struct Records {
    master: Master,
    sent: Sent,
}

impl Records {
    /// Renewed files last as long as the job that is about to be opened.
    fn renew<'a>(&self, mut uploads: impl Iterator<Item = &'a Upload>) -> Result<(), Obstacle> {
        uploads
            .try_for_each(|upload| self.sent.renew(&upload.sha256).map_err(|_| Obstacle::Uploads))
    }
}

impl History for Records {
    type Error = ApiError;

    fn entry(&self, id: JobId) -> Result<Option<Entry>, ApiError> {
        Ok(self.master.archive.entry(id)?)
    }

    fn jobs(&self, ids: Range<JobId>) -> impl Iterator<Item = Result<Job, ApiError>> {
        let store = &self.master.archive.store;
        let ids = store.job_ids(Table::ENDED_JOBS, ids.start.0..ids.end.0);
        let read = |id| Ok(store.get(Table::ENDED_JOBS, job_key(id?))?);
        ids.map(read).filter_map(Result::transpose)
    }

    fn dependents(&self, ids: Range<JobId>) -> Result<Vec<JobId>, ApiError> {
        Ok(self.master.archive.dependents(ids)?)
    }

    fn keep_job(&self, id: JobId) -> Result<Result<(), Obstacle>, ApiError> {
        Ok(self.master.archive.submission_for_rerun(id)?.and_then(|submission| {
            submission.check_rerun()?;
            let staging = submission.payload.setup.staging.iter();
            self.renew(staging.filter_map(|transfer| match &transfer.source {
                Some(Source::Submitter(_, upload)) => upload.as_ref(),
                _ => None,
            }))
        }))
    }

    fn keep_array(&self, id: JobId) -> Result<Result<ArrayParts, Obstacle>, ApiError> {
        let parts = self.master.archive.array_parts(id)?;
        Ok(parts.and_then(|parts| self.renew(parts.document.uploads()).map(|()| parts)))
    }

    fn bundle(&self, hash: &str) -> Result<Option<Vec<u8>>, ApiError> {
        Ok(self.master.archive.store.json(Table::BUNDLES, hash)?.map(|json| json.to_vec()))
    }
}
