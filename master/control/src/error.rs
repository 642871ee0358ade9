//! Why a command was not carried out.

use topcluster_api::Problem;
use topcluster_engine::NotPooled;
use topcluster_model::JobId;

use crate::{ApplicationError, ImageError, NoRerun, ServiceKey};

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// The site cannot run what the document asks for.
    #[error("{}", .0.message)]
    Refused(Problem),
    #[error(
        "you have {0} jobs that have not ended, which is the site's limit; a sweep counts as one"
    )]
    TooManyJobs(usize),
    #[error("job {member} is a member of sweep {array}, which is held as a whole")]
    HeldAsWhole { member: JobId, array: JobId },
    #[error("job {0} has started")]
    HasStarted(JobId),
    #[error("job {0} has ended")]
    HasEnded(JobId),
    #[error("job {0} was not submitted with --resumable")]
    NotResumable(JobId),
    #[error("job {0} has not started, so there is nothing to save; `hold` keeps it from starting")]
    NothingToSave(JobId),
    #[error("job {0} is not waiting to be resumed")]
    NotCheckpointed(JobId),
    #[error(
        "job {0} may have run on past its checkpoint, and would repeat what it has written since; `resume --rewind` does that"
    )]
    Outdated(JobId),
    #[error("there is no host `{0}`")]
    NoSuchHost(String),
    #[error("there is no service {:?} of {}", .0.name, .0.owner)]
    NoSuchService(ServiceKey),
    #[error("there is no VM `{0}` that serves a job")]
    VmNotInUse(String),
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error(transparent)]
    Rerun(#[from] NoRerun),
    #[error(transparent)]
    Pool(#[from] NotPooled),
    #[error(transparent)]
    Application(#[from] ApplicationError),
}

/// Line 0 stands for no place in the document.
pub(crate) fn refused(line: u32, message: impl Into<String>) -> CommandError {
    CommandError::Refused(Problem::at(line, message))
}
