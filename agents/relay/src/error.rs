//! Why the relay stops.

use tokio::task::JoinError;
use topcluster_machine::{AccountError, FileError};

#[derive(Debug, thiserror::Error)]
pub enum RelayError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the build account: {0}")]
    BuildAccount(#[from] AccountError),
    #[error("the master refuses this host: {0}")]
    Refused(String),
    #[error("a task of the host agent failed: {0}")]
    Task(#[from] JoinError),
}
