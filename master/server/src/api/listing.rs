//! Pages of jobs. The index says which jobs are on one, and only those are read.

use topcluster_api::{JobFilter, JobPage, JobState, MAX_PAGE, Order, fold_case, is_application};
use topcluster_control::{Array, Entry};
use topcluster_model::JobId;

use super::caller::Caller;
use super::naming;
use crate::error::MasterError;
use crate::index::Query;
use crate::master::Master;

/// The caller must be allowed to see the jobs of the filter's owner. `array` is its `sweep`.
pub(super) async fn page(
    master: &Master,
    caller: &Caller,
    filter: &JobFilter,
    array: Option<Entry>,
) -> Result<JobPage, MasterError> {
    let query = query(filter);
    let ids = match (filter.scheduler_id.clone(), array) {
        (Some(wanted), _) => {
            let found = naming::by_scheduler_id(master, caller, wanted).await?;
            let id = found.map(|entry| entry.attempt().job);
            Vec::from_iter(id.filter(|id| query.numbers.contains(&id.number())))
        }
        (_, Some(Entry::Array(array))) => members(master, filter, &query, &array),
        (_, Some(Entry::Job(_))) => Vec::new(),
        (_, None) => master.archive.index.find(&query),
    };
    let next = ids.get(query.most - 1).copied();
    let mut jobs = naming::statuses(master, ids).await?;
    // A job may have changed since the index found it.
    jobs.retain(|job| matches(filter, &job.owner, &job.name, job.state));
    if let Some(wanted) = &filter.app {
        jobs.retain(|job| {
            job.applications.iter().chain(&job.also_uses).any(|it| is_application(it, wanted))
        });
    }
    Ok(JobPage { jobs, next })
}

fn query(filter: &JobFilter) -> Query<'_> {
    Query {
        array: filter.sweep,
        owner: filter.owner.as_deref(),
        state: filter.state,
        name: filter.name.as_deref(),
        application: filter.app.as_deref().filter(|_| filter.sweep.is_none()),
        numbers: match (filter.after.map(JobId::number), filter.order) {
            (None, _) => 0..u64::MAX,
            (Some(after), Order::Oldest) => after + 1..u64::MAX,
            (Some(after), Order::Newest) => 0..after,
        },
        order: filter.order,
        most: filter.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE),
    }
}

fn matches(filter: &JobFilter, owner: &str, name: &str, state: JobState) -> bool {
    filter.state.is_none_or(|wanted| wanted == state)
        && filter.owner.as_ref().is_none_or(|wanted| wanted == owner)
        && filter.name.as_ref().is_none_or(|part| fold_case(name).contains(&fold_case(part)))
}

/// The members that were never made are not in the index. They are all alike, so all or none match.
fn members(master: &Master, filter: &JobFilter, query: &Query<'_>, array: &Array) -> Vec<JobId> {
    let owner = &*array.demand.owner;
    if query.owner.is_some_and(|wanted| wanted != owner) {
        return Vec::new();
    }
    let (mut ids, all) = (master.archive.index.find(query), array.members());
    let first = all.start.0 + array.made;
    // Which applications a member uses is known only once it is made.
    let wants_unmade = !filter.made && filter.app.is_none();
    if let Some(unmade) = array.unmade_member(JobId(first)).filter(|_| wants_unmade) {
        let state = unmade.end().map_or(JobState::Queued, |end| end.outcome.state());
        if matches(filter, owner, &array.name, state) {
            let rest =
                (first.max(query.numbers.start)..all.end.0.min(query.numbers.end)).map(JobId);
            match query.order {
                Order::Oldest => ids.extend(rest.take(query.most)),
                Order::Newest => ids.extend(rest.rev().take(query.most)),
            }
            query.keep_first(&mut ids);
        }
    }
    ids
}
