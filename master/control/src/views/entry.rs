//! Whatever users know by a job id.

use topcluster_engine::{Demand, Time};
use topcluster_model::{AttemptId, JobId};

use crate::{Array, Job};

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

    pub fn outcome(&self) -> Option<&crate::Outcome> {
        match self {
            Self::Job(job) => job.end().map(|end| &end.outcome),
            Self::Array(array) => array.end().map(|(outcome, _)| outcome),
        }
    }
}
