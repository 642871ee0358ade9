//! Why a file cannot be put on the master's disk.

use crate::room::OverShare;

#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error("a piece of the file is missing")]
    PieceMissing,
    #[error("the site keeps {0} MiB of a job's files")]
    TooMuchKept(u64),
    #[error("the site keeps {0} MiB of the files that one user sends along")]
    TooMuchSent(u64),
    #[error(transparent)]
    OverShare(#[from] OverShare),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
