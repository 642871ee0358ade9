//! Why a trace or a scenario cannot be replayed.

use std::path::{Path, PathBuf};

use crate::Model;

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("{}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: std::io::Error },
    #[error("{}:{line}: {cause}", file.display())]
    Invalid { file: PathBuf, line: usize, cause: String },
    #[error("{}: no job to replay{}", file.display(), if skipped.is_empty() { String::new() } else { format!("; skipped: {skipped}") })]
    NoJobs { file: PathBuf, skipped: String },
    #[error(
        "under `{model}`, {jobs} jobs never get the hosts they need; failures are too frequent"
    )]
    Stalled { model: Model, jobs: usize },
    #[error(
        "a live replay takes at most {most} jobs, and this has {jobs}; choose some with --first"
    )]
    TooManyLive { jobs: usize, most: usize },
}

impl ReplayError {
    pub(crate) fn unreadable(file: &Path) -> impl Fn(std::io::Error) -> Self {
        |cause| Self::Unreadable { file: file.into(), cause }
    }
}
