//! What a rerun needs of the driver's archive, and why there may be none.

use std::ops::Range;
use std::sync::Arc;

use topcluster_jsdl::Document;
use topcluster_model::JobId;

use crate::{ArrayTerms, Entry, Job, Submission};

/// The jobs and arrays that have ended. Nothing may be opened again while it is read.
pub trait History {
    type Error: From<NoRerun>;

    fn entry(&self, id: JobId) -> Result<Option<Entry>, Self::Error>;

    /// Leaves out the members that were given up with their array, which have no record.
    fn jobs(&self, ids: Range<JobId>) -> impl Iterator<Item = Result<Job, Self::Error>>;

    /// Whatever has one of these among its [`Entry::failed_dependencies`].
    fn dependents(&self, ids: Range<JobId>) -> Result<Vec<JobId>, Self::Error>;

    /// Sees to it that a job that is no member still has all that it runs with.
    fn keep_job(&self, id: JobId) -> Result<Result<(), Obstacle>, Self::Error>;

    /// Does the same for an array.
    fn keep_array(&self, id: JobId) -> Result<Result<ArrayParts, Obstacle>, Self::Error>;

    /// An `Archive::Bundle` as JSON.
    fn bundle(&self, hash: &str) -> Result<Option<Vec<u8>>, Self::Error>;
}

/// What an array's members are made from.
pub struct ArrayParts {
    pub document: Arc<Document>,
    pub(super) terms: ArrayTerms,
}

impl ArrayParts {
    pub fn read(source: &[u8], terms: ArrayTerms) -> Result<Self, Obstacle> {
        let document = topcluster_jsdl::read(source);
        let document = document.map_err(|error| Obstacle::Unreadable(error.to_string()))?;
        Ok(Self { document: Arc::new(document), terms })
    }
}

impl Submission {
    /// Refuses the kinds of job that are never rerun.
    pub fn check_rerun(&self) -> Result<(), Obstacle> {
        match &self.payload {
            payload if payload.is_service => Err(Obstacle::ServiceNode),
            payload if payload.setup.terminal.is_some() => Err(Obstacle::Session),
            _ => Ok(()),
        }
    }
}

/// Why what did not complete must be submitted anew.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("its staging passwords were deleted when it ended")]
    Passwords,
    #[error("the files that were sent along with it have been deleted")]
    Uploads,
    #[error("the master no longer has all that it was submitted with")]
    Forgotten,
    #[error("its document can no longer be read: {0}")]
    Unreadable(String),
    #[error("it was an interactive session")]
    Session,
    #[error("it was a node of a service, which replaces its nodes by itself")]
    ServiceNode,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRerun {
    #[error("job {0} has not ended")]
    IsOpen(JobId),
    #[error("job {0} has completed")]
    Completed(JobId),
    #[error("no member of sweep {0} has failed; `--cancelled` also takes the cancelled ones")]
    NoneFailed(JobId),
    #[error("no member of sweep {0} has failed or been cancelled")]
    NoneCancelled(JobId),
    #[error("job {member} was given up with the rest of sweep {array}, and is rerun with them")]
    GivenUp { member: JobId, array: JobId },
    #[error("job {0} cannot be rerun: {1}")]
    Obstacle(JobId, Obstacle),
    #[error("that would open {more} jobs, and the site lets you have {most} that have not ended")]
    OverLimit { more: usize, most: usize },
    /// Gathering the rerun anew helps.
    #[error("job {0} has changed meanwhile; try again")]
    Outdated(JobId),
}
