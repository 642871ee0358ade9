//! Which job a caller means by an id, and the ids that members are shown with.

use std::collections::{BTreeSet, HashMap};

use topcluster_api::{JobRef, JobStatus};
use topcluster_control::{Control, Entry};
use topcluster_model::JobId;

use super::ApiError;
use super::caller::Caller;
use crate::error::MasterError;
use crate::master::Master;
use crate::store::Table;

/// Finds only what the caller may see.
pub(super) async fn find(
    master: &Master,
    caller: &Caller,
    wanted: &JobRef,
) -> Result<Entry, ApiError> {
    let mut missing = ApiError::no_job(wanted);
    if let Some((id, index)) = wanted.own() {
        match own(master, caller, id, index).await {
            Ok(Some(entry)) => return Ok(entry),
            Ok(None) => {}
            Err(error @ ApiError::NotFound(_)) => missing = error,
            Err(error) => return Err(error),
        }
    }
    let found = match (wanted, wanted.in_scheduler()) {
        (JobRef::Scheduler(_), Some(id)) => by_scheduler_id(master, caller, id).await?,
        (_, Some(id)) => visible(master, caller, adopted(master, caller, id).await?).await?,
        (_, None) => None,
    };
    found.ok_or(missing)
}

/// Gives an id for each that the caller may see, in their order.
pub(super) async fn find_all(
    master: &Master,
    caller: &Caller,
    wanted: &[JobRef],
) -> Result<Vec<Option<JobId>>, ApiError> {
    // Most are jobs' own numbers, which one look finds together.
    let number = |it: &JobRef| it.own().filter(|(_, index)| index.is_none()).map(|(id, _)| id);
    let owned = |_: &Control, entry: &Entry| (entry.attempt().job, entry.demand().owner.clone());
    let owned = master.view(wanted.iter().filter_map(number).collect(), owned).await?;
    let seen = owned.into_iter().flatten().filter(|(_, owner)| caller.may_see(owner));
    let (seen, mut ids) = (BTreeSet::from_iter(seen.map(|(id, _)| id)), Vec::new());
    for wanted in wanted {
        ids.push(match number(wanted).filter(|id| seen.contains(id)) {
            None => match find(master, caller, wanted).await {
                Err(ApiError::NotFound(_)) => None,
                found => Some(found?.attempt().job),
            },
            id => id,
        });
    }
    Ok(ids)
}

pub(super) async fn status(
    master: &Master,
    caller: &Caller,
    wanted: &JobRef,
) -> Result<JobStatus, ApiError> {
    // Most callers give a job's own number, which needs no look-up of its own.
    if let Some((id, None)) = wanted.own()
        && let Some(status) = visible_status(master, caller, id).await?
    {
        return Ok(status);
    }
    let id = find(master, caller, wanted).await?.attempt().job;
    visible_status(master, caller, id).await?.ok_or_else(|| ApiError::no_job(wanted))
}

pub(super) async fn visible_status(
    master: &Master,
    caller: &Caller,
    id: JobId,
) -> Result<Option<JobStatus>, MasterError> {
    Ok(statuses(master, vec![id]).await?.pop().filter(|status| caller.may_see(&status.owner)))
}

/// Of those that are on record, in their order.
pub(super) async fn statuses(
    master: &Master,
    ids: Vec<JobId>,
) -> Result<Vec<JobStatus>, MasterError> {
    let mut jobs = Vec::from_iter(master.view(ids, Control::status).await?.into_iter().flatten());
    let arrays = BTreeSet::from_iter(jobs.iter().filter_map(|job| job.member_of));
    if arrays.is_empty() {
        return Ok(jobs);
    }
    let indices = match master.archive.cache.indices(&arrays) {
        Some(indices) => indices,
        None => {
            let indices = master.stored(|archive| {
                // A member whose array is damaged or forgotten is shown without its index.
                let read = |array| Some((array, archive.indices(array).ok()?));
                Ok(HashMap::from_iter(arrays.into_iter().filter_map(read)))
            });
            indices.await.inspect(|indices| master.archive.cache.keep_indices(indices.clone()))?
        }
    };
    for job in &mut jobs {
        let Some((&id, indices)) = job.member_of.and_then(|it| indices.get_key_value(&it)) else {
            continue;
        };
        let place = job.id.0 - id.0 - 1;
        job.index = indices.as_ref().map_or(Some(place + 1), |indices| indices.index_at(place));
        if job.index.is_some() {
            job.label = JobRef::Either { id, index: job.index }.to_string();
        }
    }
    Ok(jobs)
}

async fn visible(
    master: &Master,
    caller: &Caller,
    id: Option<JobId>,
) -> Result<Option<Entry>, MasterError> {
    let Some(id) = id else { return Ok(None) };
    Ok(master.entry(id).await?.filter(|entry| caller.may_see(&entry.demand().owner)))
}

async fn own(
    master: &Master,
    caller: &Caller,
    id: JobId,
    index: Option<u64>,
) -> Result<Option<Entry>, ApiError> {
    let entry = visible(master, caller, Some(id)).await?;
    let (Some(entry), Some(index)) = (&entry, index) else { return Ok(entry) };
    let no_member = |why| ApiError::NotFound(format!("job {id}_{index}: {why}"));
    let Entry::Array(array) = entry else { return Err(no_member(format!("job {id} is no array"))) };
    let indices = master.stored(move |archive| archive.indices(id)).await?;
    let place = indices.unwrap_or(topcluster_jsdl::Array::counting(array.count)).place_of(index);
    let place = place.ok_or_else(|| no_member(format!("array {id} has no index {index}")))?;
    Ok(visible(master, caller, Some(JobId(array.members().start.0 + place))).await?)
}

/// The latest adopted job with this id in the scheduler that the caller may see.
async fn adopted(
    master: &Master,
    caller: &Caller,
    id: String,
) -> Result<Option<JobId>, MasterError> {
    let (asked, asker) = (id.clone(), caller.clone());
    let open = master.state.read(move |control| {
        let job = control.job(control.adopted_job(&asked)?)?;
        asker.may_see(&job.demand.owner).then_some(job.id)
    });
    let (open, caller) = (open.await?, caller.clone());
    let ended = master.stored(move |archive| archive.adopted_job(&id, |it| caller.may_see(it)));
    Ok(open.max(ended.await?))
}

/// The job behind this one of the scheduler's, whether that is adopted or a placeholder.
pub(super) async fn by_scheduler_id(
    master: &Master,
    caller: &Caller,
    id: String,
) -> Result<Option<Entry>, MasterError> {
    let (adopted, own) =
        tokio::try_join!(adopted(master, caller, id.clone()), job_with_placeholder(master, id))?;
    let (adopted, own) =
        (visible(master, caller, adopted).await?, visible(master, caller, own).await?);
    Ok(adopted.into_iter().chain(own).max_by_key(|entry| entry.attempt().job.number()))
}

/// Our job whose placeholder or inner job has this id now, or else the last that had it.
pub(super) async fn job_with_placeholder(
    master: &Master,
    id: String,
) -> Result<Option<JobId>, MasterError> {
    let open = move |control: &Control| {
        control.job_with_scheduler_id(&id).filter(|job| !job.is_adopted()).ok_or(id)
    };
    match master.state.read(open).await? {
        Ok(open) => Ok(Some(open)),
        Err(id) => master.stored(|archive| archive.store.get(Table::SCHEDULER_IDS, id)).await,
    }
}

/// Finds a job whose output and queueing are ours, and so refuses an adopted one.
pub(super) async fn find_submitted(
    master: &Master,
    caller: &Caller,
    wanted: &JobRef,
) -> Result<Entry, ApiError> {
    let entry = find(master, caller, wanted).await?;
    match entry.attempt().job {
        id if id.is_adopted() => {
            Err(ApiError::Adopted(status(master, caller, &id.into()).await?.label))
        }
        _ => Ok(entry),
    }
}
