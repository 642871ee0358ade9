//! Whose jobs a script's dependencies name.
//!
//! The master and the scheduler both number jobs from 1. An id that only one of them knows is that
//! one's, and the id of a placeholder stands for its job. One that could mean two jobs is refused.

use std::collections::BTreeSet;

use topcluster_jsdl::{Located, Numbering, Order, Term};
use topcluster_model::{Condition, Dependency, JobId};
use topcluster_schedulers::{Scheduler, SchedulerError};

use crate::state::State;
use crate::store::StoreError;
use crate::submission::{SubmitError, refused};

/// The ids that the scheduler knows.
pub(crate) type SchedulerJobs = BTreeSet<u64>;

#[derive(Default)]
pub(crate) struct Waits {
    /// The master waits for all of these, and for one of the next.
    pub(crate) all: Vec<Dependency>,
    pub(crate) any: Vec<Dependency>,
    /// It also waits for its owner's earlier jobs of the same name.
    pub(crate) singleton: bool,
    /// The scheduler waits for these, given in its own words.
    pub(crate) in_scheduler: Option<String>,
}

pub(crate) async fn look_up(
    scheduler: &dyn Scheduler,
    order: &Order,
) -> Result<SchedulerJobs, SchedulerError> {
    let mut found = SchedulerJobs::new();
    let terms = order.terms.iter().filter(|term| term.numbering != Some(Numbering::TopCluster));
    for id in BTreeSet::from_iter(terms.map(|term| term.id)) {
        found.extend(scheduler.owner_of(&id.to_string()).await?.map(|_| id));
    }
    Ok(found)
}

impl State {
    pub(crate) fn resolve_order(
        &self,
        owner: &str,
        Located { value: order, line }: &Located<Order>,
        known: &SchedulerJobs,
    ) -> Result<Waits, SubmitError> {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        let open = self.open_scheduler_ids();
        for term in &order.terms {
            let placeholder = match term.numbering {
                Some(Numbering::TopCluster) => None,
                _ => self.job_with_scheduler_id(&open, &term.scheduler_id())?,
            };
            let named = self.job_named(owner, term, placeholder, known.contains(&term.id))?;
            let refuse = |cause: &str| refused(*line, format!("`{}` {cause}", term.text));
            match named.map_err(|it| refuse(&it))? {
                Some(job) => ours.push(self.dependency_on(job, term)?.map_err(refuse)?),
                None if term.condition == Some(Condition::Corresponds) => {
                    return Err(refuse("must name an array that was submitted through TopCluster"));
                }
                None => theirs.push(term.text.as_str()),
            }
        }
        theirs.extend(order.singleton.then_some("singleton"));
        if order.any && !ours.is_empty() && !theirs.is_empty() {
            return Err(refused(*line, "`?` cannot join TopCluster's jobs with the scheduler's"));
        }
        if order.any && ours.iter().any(|it| it.condition == Condition::Corresponds) {
            return Err(refused(*line, "`?` cannot join `aftercorr` with another condition"));
        }
        let in_scheduler =
            (!theirs.is_empty()).then(|| theirs.join(if order.any { "?" } else { "," }));
        let (all, any) = if order.any { (Vec::new(), ours) } else { (ours, Vec::new()) };
        Ok(Waits { all, any, singleton: order.singleton && !order.any, in_scheduler })
    }

    /// Nothing for a job of the scheduler's own.
    fn job_named(
        &self,
        owner: &str,
        term: &Term,
        placeholder_of: Option<JobId>,
        is_schedulers: bool,
    ) -> Result<Result<Option<JobId>, String>, StoreError> {
        let owned = |id: Option<JobId>| {
            let job = id.map(|id| self.job(id)).transpose()?.flatten();
            Ok::<_, StoreError>(job.filter(|job| *job.demand.owner == *owner).map(|job| job.id))
        };
        let id = term.id;
        let by_our_id =
            owned(Some(JobId(id)).filter(|_| term.numbering != Some(Numbering::Scheduler)))?;
        let by_placeholder = owned(placeholder_of)?;
        let array = by_placeholder.map(|job| self.sweep_of(job)).transpose()?.flatten();
        Ok(match (by_our_id, by_placeholder) {
            (Some(job), other) if is_schedulers && other != Some(job) && array != Some(job) => {
                Err(format!(
                    "could mean TopCluster's job {id} or the scheduler's; write topcluster={id} or scheduler={id}"
                ))
            }
            (Some(job), _) | (None, Some(job)) => Ok(Some(job)),
            // PBS finds an array only by its whole id.
            (None, None) if is_schedulers || term.numbering == Some(Numbering::Scheduler) => {
                Ok(None)
            }
            (None, None) => Err("names no job of yours, and none that the scheduler has".into()),
        })
    }

    fn dependency_on(
        &self,
        job: JobId,
        term: &Term,
    ) -> Result<Result<Dependency, &'static str>, StoreError> {
        let Some(condition) = term.condition else {
            return Ok(Err(
                "has a delay or a burst buffer, which only the scheduler's own jobs can be awaited with",
            ));
        };
        let job = match term.index {
            Some(index) => self.member_with_index(job, index)?,
            None => Some(job),
        };
        Ok(job.map(|job| Dependency { job, condition }).ok_or("names no member of that array"))
    }
}
