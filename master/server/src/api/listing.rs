//! Pages of jobs. One page looks at a bounded number of them.

use topcluster_api::{JobFilter, JobPage, JobState, JobStatus, MAX_PAGE, Order};
use topcluster_model::JobId;

use super::caller::Caller;
use super::naming;
use crate::error::MasterError;
use crate::master::Master;
use crate::store::{Table, owner_key};

const MAX_LOOKED_AT: usize = 2000;

/// The caller must be allowed to see the jobs of the filter's owner. `array` is its `sweep`.
pub(super) async fn page(
    master: &Master,
    caller: &Caller,
    filter: &JobFilter,
    array: Option<JobStatus>,
) -> Result<JobPage, MasterError> {
    let limit = filter.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE);
    let (ids, mut jobs) = (candidates(master, caller, filter, array).await?, Vec::new());
    // Most pages are filled by the first few, and each look may wait for a commit.
    let (first, rest) = ids.split_at(limit.min(ids.len()));
    for ids in [first].into_iter().chain(rest.chunks(MAX_PAGE)) {
        let found = naming::statuses(master, ids.to_vec()).await?;
        for job in found.into_iter().filter(|job| matches(filter, job, job.state)) {
            let next = Some(job.id);
            jobs.push(job);
            if jobs.len() == limit {
                return Ok(JobPage { jobs, next });
            }
        }
    }
    Ok(JobPage { jobs, next: ids.get(MAX_LOOKED_AT - 1).copied() })
}

fn matches(filter: &JobFilter, job: &JobStatus, state: JobState) -> bool {
    filter.state.is_none_or(|wanted| wanted == state)
        && filter.owner.as_ref().is_none_or(|owner| *owner == job.owner)
        && filter.name.as_ref().is_none_or(|part| job.name.contains(part))
}

async fn candidates(
    master: &Master,
    caller: &Caller,
    filter: &JobFilter,
    array: Option<JobStatus>,
) -> Result<Vec<JobId>, MasterError> {
    let (is_forward, owner) = (filter.order == Order::Oldest, filter.owner.clone());
    let after = filter.after.map_or(if is_forward { 0 } else { u64::MAX }, JobId::number);
    if let Some(wanted) = filter.scheduler_id.clone() {
        let found = naming::by_scheduler_id(master, caller, wanted).await?;
        return Ok(Vec::from_iter(found.map(|entry| entry.attempt().job)));
    }
    if let Some(array) = array {
        return members(master, filter, &array, after).await;
    }
    if let Some(wanted) = filter.state.filter(|wanted| !wanted.has_ended()) {
        let mut ids = master
            .state
            .read(move |control| control.open_in_state(wanted, owner.as_deref()))
            .await?;
        ids.retain(|id| if is_forward { id.number() > after } else { id.number() < after });
        ids.sort_unstable_by_key(|id| if is_forward { id.number() } else { !id.number() });
        ids.truncate(MAX_LOOKED_AT);
        return Ok(ids);
    }
    let (list, after) = (owner_key(&owner.unwrap_or_default(), ""), after.to_be_bytes());
    let scan = master.stored(move |archive| match is_forward {
        true => archive.store.scan(Table::OWNED, &list, &after).take(MAX_LOOKED_AT).collect(),
        false => archive.store.scan_back(Table::OWNED, &list, &after).take(MAX_LOOKED_AT).collect(),
    });
    scan.await
}

/// The members that were never made are all alike, so either all of them match or none is looked at.
async fn members(
    master: &Master,
    filter: &JobFilter,
    array: &JobStatus,
    after: u64,
) -> Result<Vec<JobId>, MasterError> {
    let Some(summary) = array.sweep else { return Ok(Vec::new()) };
    let unmade = if summary.queued == 0 { JobState::Cancelled } else { JobState::Queued };
    let (first, end, is_forward) =
        (summary.first.0, summary.first.0 + summary.members, filter.order == Order::Oldest);
    let border =
        if !filter.made && matches(filter, array, unmade) { end } else { first + summary.made };
    let (from, to) = if is_forward { (after.saturating_add(1), end) } else { (first, after) };
    let made = (first.max(from)..border.min(to)).map(|id| Ok(JobId(id)));
    // A member that was cancelled before its turn has a record of its own.
    let rest = border.max(from).min(end).min(to)..end.min(to);
    let scan = master.stored(move |archive| {
        let ids = made.chain(archive.store.job_ids(Table::ENDED_JOBS, rest));
        if is_forward {
            ids.take(MAX_LOOKED_AT).collect()
        } else {
            ids.rev().take(MAX_LOOKED_AT).collect()
        }
    });
    scan.await
}
