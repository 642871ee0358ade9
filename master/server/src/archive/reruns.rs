//! What is kept so that a job can be rerun, and taking it out of the archive when it is.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use topcluster_control::{ArrayParts, EarlierUsage, Entry, Job, Obstacle, Submission};
use topcluster_engine::{Node, StepTimes, Time};
use topcluster_model::{JobId, Name};

use super::Archive;
use super::bundles::keep_bundles_of;
use super::listing::unlist;
use super::scheduler_ids::forget_scheduler_ids;
use super::shares::delete_charged;
use crate::store::{StoreError, Table, Transaction, job_key, time_key};

/// What a job has used. It is stored when the job is rerun.
#[derive(Serialize, Deserialize)]
pub(crate) struct EarlierRun {
    pub(crate) ended: Time,
    pub(crate) owner: Name,
    pub(crate) project: Option<String>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) marks: StepTimes,
    #[serde(default)]
    pub(crate) earlier: Option<EarlierUsage>,
    /// The owner's own image, or the one of a resumable job. It stands for those of the nodes.
    #[serde(default)]
    pub(crate) image: Option<String>,
    /// Those that the job names.
    #[serde(default)]
    pub(crate) applications: Vec<Name>,
}

impl EarlierRun {
    /// Gives nothing for a job that never had hosts.
    pub(crate) fn of(job: &Job, submission: Option<Submission>) -> Option<Self> {
        let earlier = job.earlier_usage();
        let end = job.end().filter(|end| !end.run.nodes.is_empty() || earlier.is_some())?;
        let needs = &job.demand.needs;
        let of_checkpoints = || needs.baseline.as_ref().map(|it| it.image.name.to_string());
        Some(Self {
            image: needs.image.as_ref().map(ToString::to_string).or_else(of_checkpoints),
            applications: needs.applications().map(|app| app.label.clone()).collect(),
            ended: end.at,
            owner: job.demand.owner.clone(),
            project: submission.and_then(|it| it.project),
            nodes: end.run.nodes.clone(),
            marks: end.run.marks,
            earlier,
        })
    }
}

fn dependent_key(failed: JobId, dependent: JobId) -> Vec<u8> {
    [job_key(failed), job_key(dependent)].concat()
}

pub(super) fn list_dependent(
    changes: &mut Transaction<'_>,
    id: JobId,
    failed_dependencies: Vec<JobId>,
) -> Result<(), StoreError> {
    failed_dependencies.into_iter().try_for_each(|failed| {
        changes.put(Table::DEPENDENTS, dependent_key(failed, id), &(failed, id))
    })
}

/// Deletes the passwords of what has ended. Returns whether it, or a member of it, had any.
pub(super) fn drop_passwords(changes: &mut Transaction<'_>, id: JobId) -> Result<bool, StoreError> {
    let had_own = changes.json(Table::PASSWORDS, job_key(id))?.is_some();
    if had_own {
        changes.delete(Table::PASSWORDS, job_key(id));
    }
    Ok(had_own || changes.get(Table::LOST_PASSWORDS, job_key(id))? == Some(true))
}

/// Removes what a job or an array has in the store only because it has ended.
pub(super) fn delete_end(changes: &mut Transaction<'_>, entry: &Entry) -> Result<(), StoreError> {
    let id = entry.attempt().job;
    for failed in entry.failed_dependencies() {
        changes.delete(Table::DEPENDENTS, dependent_key(failed, id));
    }
    for table in [Table::ENDED_JOBS, Table::ENDED_ARRAYS, Table::LOST_PASSWORDS] {
        changes.delete(table, job_key(id));
    }
    unlist(changes, id)?;
    delete_charged(changes, &entry.demand().owner, Table::TERMS, id)
}

/// Returns what it has taken out of the archive.
pub(super) fn reopen(
    changes: &mut Transaction<'_>,
    id: JobId,
) -> Result<Option<Entry>, StoreError> {
    if let Some(array) = changes.get(Table::ENDED_ARRAYS, job_key(id))? {
        keep_bundles_of(changes, id);
        let entry = Entry::Array(array);
        return delete_end(changes, &entry).and(Ok(Some(entry)));
    }
    let Some(job) = changes.get::<Job>(Table::ENDED_JOBS, job_key(id))? else { return Ok(None) };
    keep_usage(changes, &job)?;
    // A member gets a new submission when it is made.
    if job.array.is_some() {
        delete_charged(changes, &job.demand.owner, Table::SUBMISSIONS, id)?;
    }
    let entry = Entry::Job(job);
    forget_scheduler_ids(changes, &entry)?;
    delete_end(changes, &entry).and(Ok(Some(entry)))
}

fn keep_usage(changes: &mut Transaction<'_>, job: &Job) -> Result<(), StoreError> {
    // A damaged record must not fail the commit, which would stop the master.
    let submission = changes.get::<Submission>(Table::SUBMISSIONS, job_key(job.id)).ok().flatten();
    let Some(run) = EarlierRun::of(job, submission) else { return Ok(()) };
    let key = [time_key(run.ended, job.id), job.attempt().number.to_be_bytes().into()].concat();
    changes.put(Table::EARLIER_RUNS, key, &run)
}

impl Archive {
    /// What has failed because one of these jobs did.
    pub(crate) fn dependents(&self, ids: Range<JobId>) -> Result<Vec<JobId>, StoreError> {
        let pairs = self.store.scan::<(JobId, JobId)>(Table::DEPENDENTS, b"", &job_key(ids.start));
        let pairs = pairs.take_while(|pair| !matches!(pair, Ok((id, _)) if !ids.contains(id)));
        pairs.map(|pair| Ok(pair?.1)).collect()
    }

    /// What an ended job or array runs, if all of it is still here.
    pub(crate) fn submission_for_rerun(
        &self,
        id: JobId,
    ) -> Result<Result<Submission, Obstacle>, StoreError> {
        let submission = self.store.get(Table::SUBMISSIONS, job_key(id))?;
        Ok(match (self.store.get(Table::LOST_PASSWORDS, job_key(id))?, submission) {
            (Some(true), _) => Err(Obstacle::Passwords),
            (Some(false), Some(submission)) => Ok(submission),
            _ => Err(Obstacle::Forgotten),
        })
    }

    pub(crate) fn array_parts(
        &self,
        id: JobId,
    ) -> Result<Result<ArrayParts, Obstacle>, StoreError> {
        if let Err(obstacle) = self.submission_for_rerun(id)? {
            return Ok(Err(obstacle));
        }
        Ok(match (self.source(id), self.store.get(Table::TERMS, job_key(id))?) {
            (Ok(source), Some(terms)) => ArrayParts::read(&source, terms),
            (Err(error), _) => Err(Obstacle::Unreadable(error.to_string())),
            (_, None) => Err(Obstacle::Forgotten),
        })
    }
}
