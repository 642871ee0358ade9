//! Whose jobs a script's dependencies name.
//!
//! The master and the scheduler both number jobs from 1. An id that only one of them knows is that
//! one's, and the id of a placeholder stands for its job. An id that could mean two jobs is refused.

use std::collections::BTreeMap;

use topcluster_jsdl::{Located, Numbering, Order, Term};
use topcluster_model::{Condition, Dependency, JobId};

use crate::CommandError;
use crate::arrays::Counterparts;
use crate::error::refused;
use crate::jobs::Blockers;

#[derive(Default)]
pub struct Dependencies {
    /// The master waits for all of these.
    pub all: Vec<Dependency>,
    /// It also waits for one of these.
    pub any: Vec<Dependency>,
    /// It also waits for the owner's earlier jobs of the same name.
    pub singleton: bool,
    /// The scheduler waits for these, which are in its own words.
    pub in_scheduler: Option<String>,
    /// The indices of the arrays that are named.
    indices: BTreeMap<JobId, topcluster_jsdl::Array>,
}

/// What the id in one term could mean. The driver looks it up, since the job may have ended.
#[derive(Default)]
pub struct Meanings {
    /// The submitter's job that has the id.
    pub by_own_id: Option<KnownJob>,
    /// The submitter's job whose placeholder has the id.
    pub by_placeholder: Option<KnownJob>,
    pub is_in_scheduler: bool,
}

pub struct KnownJob {
    pub id: JobId,
    pub member_of: Option<JobId>,
    /// Its own, if it is an array that has indices.
    pub indices: Option<topcluster_jsdl::Array>,
}

#[derive(Debug, thiserror::Error)]
enum BadTerm {
    #[error(
        "could mean TopCluster's job {0} or the scheduler's; write topcluster={0} or scheduler={0}"
    )]
    Ambiguous(u64),
    #[error("names no job of yours, and none that the scheduler has")]
    Unknown,
    #[error("must name an array that was submitted through TopCluster")]
    ForeignArray,
    #[error(
        "has a delay or a burst buffer, which only the scheduler's own jobs can be awaited with"
    )]
    ForeignCondition,
    #[error("names no member of that array")]
    NoSuchMember,
}

impl Dependencies {
    /// `meanings` has one entry for each of the order's terms.
    pub fn of_order(order: &Located<Order>, meanings: Vec<Meanings>) -> Result<Self, CommandError> {
        let Located { value: order, line } = order;
        let (mut found, mut ours, mut theirs) = (Self::default(), Vec::new(), Vec::new());
        for (term, meanings) in order.terms.iter().zip(meanings) {
            match found.resolve(term, meanings) {
                Ok(Some(dependency)) => ours.push(dependency),
                Ok(None) => theirs.push(term.text.as_str()),
                Err(cause) => return Err(refused(*line, format!("`{}` {cause}", term.text))),
            }
        }
        theirs.extend(order.singleton.then_some("singleton"));
        if order.any && !ours.is_empty() && !theirs.is_empty() {
            return Err(refused(*line, "`?` cannot join TopCluster's jobs with the scheduler's"));
        }
        if order.any && ours.iter().any(|it| it.condition == Condition::Corresponds) {
            return Err(refused(*line, "`?` cannot join `aftercorr` with another condition"));
        }
        found.in_scheduler =
            (!theirs.is_empty()).then(|| theirs.join(if order.any { "?" } else { "," }));
        found.singleton = order.singleton && !order.any;
        *if order.any { &mut found.any } else { &mut found.all } = ours;
        Ok(found)
    }

    /// Has the scheduler wait for its job with this id to complete, or else only to end.
    pub fn add_in_scheduler(&mut self, id: &str, condition: Condition) -> Result<(), CommandError> {
        let kind = if condition == Condition::Completed { "afterok" } else { "afterany" };
        self.in_scheduler = Some(match self.in_scheduler.take() {
            Some(terms) if terms.contains('?') => {
                return Err(refused(0, format!("`?` cannot be combined with `{kind}:{id}`")));
            }
            Some(terms) => format!("{terms},{kind}:{id}"),
            None => format!("{kind}:{id}"),
        });
        Ok(())
    }

    /// Gives no dependency for a job of the scheduler's own.
    fn resolve(&mut self, term: &Term, meanings: Meanings) -> Result<Option<Dependency>, BadTerm> {
        let Meanings { by_own_id, by_placeholder, is_in_scheduler } = meanings;
        let is_same = |job: &KnownJob, other: &Option<KnownJob>| {
            other
                .as_ref()
                .is_some_and(|other| other.id == job.id || other.member_of == Some(job.id))
        };
        let named = match (by_own_id, by_placeholder) {
            (Some(job), other) if is_in_scheduler && !is_same(&job, &other) => {
                return Err(BadTerm::Ambiguous(term.id));
            }
            (Some(job), _) | (None, Some(job)) => job,
            // PBS finds an array only by its whole id, so its silence proves nothing.
            _ if !is_in_scheduler && term.numbering != Some(Numbering::Scheduler) => {
                return Err(BadTerm::Unknown);
            }
            _ if term.condition == Some(Condition::Corresponds) => {
                return Err(BadTerm::ForeignArray);
            }
            _ => return Ok(None),
        };
        let condition = term.condition.ok_or(BadTerm::ForeignCondition)?;
        let place = |index| named.indices.as_ref()?.place_of(index);
        let job = match term.index {
            Some(index) => JobId(named.id.0 + 1 + place(index).ok_or(BadTerm::NoSuchMember)?),
            None => named.id,
        };
        self.indices.extend(named.indices.map(|indices| (named.id, indices)));
        Ok(Some(Dependency { job, condition }))
    }

    /// Takes out what an array's members must wait for one by one.
    pub(super) fn take_counterparts(&mut self) -> Vec<Counterparts> {
        let others = self.all.extract_if(.., |it| it.condition == Condition::Corresponds);
        others
            .map(|it| Counterparts { job: it.job, indices: self.indices.get(&it.job).cloned() })
            .collect()
    }

    pub(super) fn into_blockers(self, held: bool) -> Blockers {
        Blockers {
            held,
            after: self.all,
            after_any: self.any,
            singleton: self.singleton,
            ..Blockers::default()
        }
    }
}
