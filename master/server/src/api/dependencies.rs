//! Looking up the jobs that a submission depends on, in the core, the archive and the scheduler.

use std::collections::HashMap;

use topcluster_control::{Dependencies, Entry, KnownJob, Meanings};
use topcluster_jsdl::{JobDescription, Numbering, Term};
use topcluster_model::{Condition, Dependency, JobId};

use super::ApiError;
use super::caller::Caller;
use super::listing::job_with_scheduler_id;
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
    let mut own: Vec<_> = job.dependencies.iter().map(|it| it.value).collect();
    for (ids, condition) in [(after_ok, Condition::Completed), (after_any, Condition::Ended)] {
        for id in ids.iter().flat_map(|ids| ids.split(',')) {
            let job = id.trim().parse().map_err(|error| ApiError::bad_input(&error))?;
            own.push(Dependency { job, condition });
        }
    }
    let terms = job.order.as_ref().map_or(&[][..], |order| &order.value.terms);
    if own.len().max(terms.len()) > MAX_DEPENDENCIES {
        return Err(ApiError::bad_input(&format!(
            "a job may depend on at most {MAX_DEPENDENCIES} others"
        )));
    }
    if !own.is_empty() {
        let ids = Vec::from_iter(own.iter().map(|dependency| dependency.job));
        let owners = master.view(ids.clone(), |_, entry| entry.demand().owner.clone()).await?;
        if let Some((id, _)) = ids
            .iter()
            .zip(owners)
            .find(|(_, owner)| !owner.as_ref().is_some_and(|it| caller.may_see(it)))
        {
            return Err(ApiError::bad_input(&ApiError::no_job(*id)));
        }
    }
    let (mut meanings, mut in_scheduler) = (Vec::new(), HashMap::new());
    for term in terms {
        meanings.push(look_up(master, &caller.name, term, &mut in_scheduler).await?);
    }
    let ordered = job.order.as_ref().map(|order| Dependencies::of_order(order, meanings));
    let mut dependencies = ordered.transpose()?.unwrap_or_default();
    dependencies.all.extend(own);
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
        meanings.by_own_id = known(master, owner, Some(JobId(term.id))).await?;
    }
    if term.numbering != Some(Numbering::TopCluster) {
        let job = job_with_scheduler_id(master, term.scheduler_id()).await?;
        meanings.by_placeholder = known(master, owner, job).await?;
        meanings.is_in_scheduler = match asked.get(&term.id) {
            Some(answer) => *answer,
            None => master.scheduler.owner_of(&term.id.to_string()).await?.is_some(),
        };
        asked.insert(term.id, meanings.is_in_scheduler);
    }
    Ok(meanings)
}

async fn known(
    master: &Master,
    owner: &str,
    id: Option<JobId>,
) -> Result<Option<KnownJob>, ApiError> {
    let Some(id) = id else { return Ok(None) };
    let Some(entry) = master.entry(id).await?.filter(|it| *it.demand().owner == *owner) else {
        return Ok(None);
    };
    let indices = match entry {
        Entry::Array(_) => master.stored(move |archive| archive.submission(id)).await?.indices,
        Entry::Job(_) => None,
    };
    Ok(Some(KnownJob { id, member_of: entry.member_of(), indices }))
}
