//! Why a plan or an installation failed.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("{origin}: {plan} failed at `{step}`: {cause}{}", with_heading(.log))]
    Step {
        plan: String,
        /// `file:line`.
        origin: String,
        step: String,
        cause: Box<StepError>,
        /// The end of what the step printed.
        log: String,
    },
    #[error(transparent)]
    File(#[from] topcluster_machine::FileError),
    #[error("{} is not a prefix under {}", .prefix.display(), .root.display())]
    ForeignPrefix { prefix: PathBuf, root: PathBuf },
    #[error("cannot read {}: its format is {found}, not {expected}", .path.display())]
    RecordFormat { path: PathBuf, found: serde_json::Value, expected: u32 },
    #[error("`{0}` is not a digest")]
    BadDigest(String),
    #[error("{0} is not installed")]
    NotInstalled(String),
}

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error("{0}")]
    Exited(ExitStatus),
    #[error("{0:?} is not `URL PATH [SHA256]`")]
    BadListLine(String),
    #[error("it is neither a zip nor a tar archive, and not compressed by gzip, xz, bzip2 or zstd")]
    NotAnArchive,
    #[error("a directory cannot be copied into itself")]
    CopyIntoItself,
    #[error("{} is not a regular file", .0.display())]
    SpecialFile(PathBuf),
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn with_heading(log: &str) -> String {
    if log.is_empty() { String::new() } else { format!("\nits log ends:\n{log}") }
}

/// For `map_err`: puts the path in the message.
pub(crate) fn naming(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}
