//! Why the master could not answer a question of one of its own tasks.

use tokio::task::JoinError;

use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum MasterError {
    #[error("the master is shutting down")]
    Stopped,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("a task of the master failed: {0}")]
    Task(#[from] JoinError),
}
