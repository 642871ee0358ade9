//! Whatever users know by a job id.

use topcluster_engine::{Demand, Time};
use topcluster_model::{AttemptId, JobId, Name};

use crate::{Array, Job, JobState};

#[derive(Clone, Debug)]
pub enum Entry {
    /// Also a member of an array, made or not.
    Job(Job),
    Array(Array),
}

impl Entry {
    pub fn demand(&self) -> &Demand {
        match self {
            Self::Job(job) => &job.demand,
            Self::Array(array) => &array.demand,
        }
    }

    pub fn attempt(&self) -> AttemptId {
        match self {
            Self::Job(job) => job.output_attempt(),
            Self::Array(array) => AttemptId { job: array.id, number: 1 },
        }
    }

    pub fn member_of(&self) -> Option<JobId> {
        match self {
            Self::Job(job) => job.array,
            Self::Array(_) => None,
        }
    }

    pub fn ended_at(&self) -> Option<Time> {
        match self {
            Self::Job(job) => job.end().map(|end| end.at),
            Self::Array(array) => array.end().map(|(_, at)| at),
        }
    }

    /// If it failed because others did, those of which a rerun opens it too.
    pub fn failed_dependencies(&self) -> Vec<JobId> {
        match self {
            Self::Job(job) => job.failed_dependencies(),
            Self::Array(array) => array.failed_dependencies(),
        }
    }

    /// The admin who has cancelled it, unless it has ended in another way all the same.
    pub(crate) fn cancelled_by(&self) -> Option<&Name> {
        let by = match self {
            Self::Job(job) => &job.cancelled_by,
            Self::Array(array) => &array.cancelled_by,
        };
        by.as_ref().filter(|_| self.outcome().is_none_or(|it| *it == crate::Outcome::Cancelled))
    }

    /// Whether `release` would take a hold off it.
    pub(crate) fn is_held(&self) -> bool {
        let blockers = match self {
            Self::Job(Job { state: JobState::Blocked(blockers), .. }) => blockers,
            Self::Array(array) if array.end().is_none() => &array.blockers,
            _ => return false,
        };
        blockers.held || blockers.restored
    }

    pub fn outcome(&self) -> Option<&crate::Outcome> {
        match self {
            Self::Job(job) => job.end().map(|end| &end.outcome),
            Self::Array(array) => array.end().map(|(outcome, _)| outcome),
        }
    }
}
