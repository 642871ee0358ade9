//! Looking up the jobs that a submission depends on, in the core, the archive and the scheduler.

use std::collections::HashMap;

use topcluster_api::JobRef;
use topcluster_control::{Dependencies, Entry, KnownJob, Meanings};
use topcluster_jsdl::{JobDescription, Numbering, Term};
use topcluster_model::{Condition, Dependency, JobId};

use super::caller::Caller;
use super::{ApiError, naming};
use crate::master::Master;

const MAX_DEPENDENCIES: usize = 1000;

/// `after_ok` and `after_any` have ids with commas between them.
pub(super) async fn resolve(
    master: &Master,
    caller: &Caller,
    job: &JobDescription,
    after_ok: Option<String>,
    after_any: Option<String>,
) -> Result<Dependencies, ApiError> {
    let own = job.dependencies.iter().map(|it| (it.value.job.into(), it.value.condition));
    let (mut named, mut conditions): (Vec<JobRef>, Vec<_>) = own.unzip();
    for (ids, condition) in [(after_ok, Condition::Completed), (after_any, Condition::Ended)] {
        for id in ids.iter().flat_map(|ids| ids.split(',')) {
            named.push(id.trim().parse().map_err(|error| ApiError::bad_input(&error))?);
            conditions.push(condition);
        }
    }
    let terms = job.order.as_ref().map_or(&[][..], |order| &order.value.terms);
    if named.len().max(terms.len()) > MAX_DEPENDENCIES {
        return Err(ApiError::bad_input(&format!(
            "a job may depend on at most {MAX_DEPENDENCIES} others"
        )));
    }
    let (mut meanings, mut in_scheduler) = (Vec::new(), HashMap::new());
    for term in terms {
        meanings.push(look_up(master, &caller.name, term, &mut in_scheduler).await?);
    }
    let ordered = job.order.as_ref().map(|order| Dependencies::of_order(order, meanings));
    let mut dependencies = ordered.transpose()?.unwrap_or_default();
    let found = naming::find_all(master, caller, &named).await?;
    for ((wanted, found), condition) in named.iter().zip(found).zip(conditions) {
        match (wanted, found) {
            (_, Some(job)) if !job.is_adopted() => {
                dependencies.all.push(Dependency { job, condition })
            }
            // The scheduler may start an adopted job again, and so only it knows how that ends.
            (_, Some(job)) => {
                let id = naming::status(master, caller, &job.into()).await?.placeholder;
                let id = id.ok_or_else(|| ApiError::bad_input(&ApiError::no_job(wanted)))?;
                dependencies.add_in_scheduler(&id, condition)?;
            }
            (JobRef::Scheduler(id), None) => dependencies.add_in_scheduler(id, condition)?,
            (_, None) => return Err(ApiError::bad_input(&ApiError::no_job(wanted))),
        }
    }
    Ok(dependencies)
}

/// `asked` remembers the scheduler's answers, since several terms may name members of one array.
async fn look_up(
    master: &Master,
    owner: &str,
    term: &Term,
    asked: &mut HashMap<u64, bool>,
) -> Result<Meanings, ApiError> {
    let mut meanings = Meanings::default();
    if term.numbering != Some(Numbering::Scheduler) {
        meanings.by_own_id = known(master, owner, Some(JobId(term.id)), term).await?;
    }
    if term.numbering != Some(Numbering::TopCluster) {
        let job = naming::job_with_placeholder(master, term.scheduler_id()).await?;
        meanings.by_placeholder = known(master, owner, job, term).await?;
        meanings.is_in_scheduler = match asked.get(&term.id) {
            Some(answer) => *answer,
            None => master.scheduler().owner_of(&term.id.to_string()).await?.is_some(),
        };
        asked.insert(term.id, meanings.is_in_scheduler);
    }
    Ok(meanings)
}

async fn known(
    master: &Master,
    owner: &str,
    id: Option<JobId>,
    term: &Term,
) -> Result<Option<KnownJob>, ApiError> {
    let Some(id) = id.filter(|id| !id.is_adopted()) else { return Ok(None) };
    let Some(entry) = master.entry(id).await?.filter(|it| *it.demand().owner == *owner) else {
        return Ok(None);
    };
    let indices = match &entry {
        Entry::Array(array) => {
            let counted = term.index.map(|_| topcluster_jsdl::Array::counting(array.count));
            master.stored(move |archive| archive.indices(id)).await?.or(counted)
        }
        Entry::Job(_) => None,
    };
    Ok(Some(KnownJob { id, member_of: entry.member_of(), indices }))
}
