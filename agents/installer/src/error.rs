//! Why a plan or an installation failed.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("{origin}: {plan} failed at `{step}`: {cause}{}", with_heading(.log))]
    Step {
        plan: String,
        /// `file:line`.
        origin: String,
        step: String,
        cause: Box<io::Error>,
        /// The end of what the step printed.
        log: String,
    },
    #[error("cannot {doing} {}: {cause}", .path.display())]
    File { doing: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is not a prefix under {}", .prefix.display(), .root.display())]
    ForeignPrefix { prefix: PathBuf, root: PathBuf },
    #[error("`{0}` is not a digest")]
    BadDigest(String),
    #[error("{0} is not installed")]
    NotInstalled(String),
}

fn with_heading(log: &str) -> String {
    if log.is_empty() { String::new() } else { format!("\nits log ends:\n{log}") }
}

/// For `map_err`.
pub(crate) fn failed(doing: &'static str, path: &Path) -> impl FnOnce(io::Error) -> InstallError {
    move |cause| InstallError::File { doing, path: path.to_owned(), cause }
}

/// For `map_err`: puts the path in the message.
pub(crate) fn naming(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}
