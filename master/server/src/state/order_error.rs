//! Why an order for a node cannot be made.

use crate::applications::RepositoryError;
use crate::seal::SealError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub(super) enum OrderError {
    #[error("one of its nodes has gone")]
    NodeGone,
    #[error(transparent)]
    Template(#[from] topcluster_addl::Error),
    #[error(transparent)]
    Repository(#[from] RepositoryError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Passwords(#[from] SealError),
}
