//! Why the store cannot be used.

use std::io;
use std::path::PathBuf;

use crate::seal::SealError;

/// What this release writes. It also reads every earlier format, through `migration`.
pub(crate) const FORMAT: u32 = 3;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store in {} cannot be opened (is another master using it?): {cause}", path.display())]
    Open { path: PathBuf, cause: sled::Error },
    #[error("the store has format {0}, and this release reads formats up to {FORMAT}")]
    Format(u32),
    #[error("the store: {0}")]
    Sled(#[from] sled::Error),
    #[error("the store's files: {0}")]
    Io(#[from] io::Error),
    #[error("the store's journal: {0}")]
    Journal(io::Error),
    #[error("the store takes no more changes, since an earlier write has failed")]
    FailedEarlier,
    #[error("a stored record is damaged: {0}")]
    Record(#[from] serde_json::Error),
    #[error("the store lacks {0}")]
    Missing(String),
    #[error("the thread that writes to the store has ended")]
    CommitterEnded,
    #[error(transparent)]
    Seal(#[from] SealError),
    #[error("the system gives no random numbers for a secret: {0}")]
    Random(#[from] getrandom::Error),
}

impl StoreError {
    /// Whether one record is at fault, and not the store.
    pub(crate) fn is_of_a_record(&self) -> bool {
        matches!(self, Self::Record(_) | Self::Missing(_))
    }
}
