//! Why a worker gave up, failed system calls, and warnings.

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub(crate) enum WorkerError {
    #[error("{} is not set", topcluster_protocol::node::TOKEN_VARIABLE)]
    NoToken,
    #[error("no host agent answered at {} within {limit:?}: {cause}", socket.display())]
    NoHostAgent { socket: PathBuf, limit: Duration, cause: std::io::Error },
    #[error("the guest agent closed the link")]
    GuestAgentLeft,
    #[error("the link to the runner has closed")]
    RunnerLeft,
    #[error("the agent closed the link, so the installation was abandoned")]
    Abandoned,
    #[error(transparent)]
    Install(#[from] topcluster_installer::InstallError),
    #[error(transparent)]
    System(#[from] Cannot),
}

/// Unlike `eprintln!`, survives a standard error that has been closed.
pub(crate) fn warn(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "topcluster-node: {message}");
}

/// For a user, in the midst of a job's own output.
pub(crate) fn tell(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "topcluster: {message}");
}

/// A system call's failure, with what it was for.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub(crate) struct Cannot {
    action: String,
    cause: std::io::Error,
}

pub(crate) trait Doing<T> {
    fn doing(self, action: impl Display) -> Result<T, Cannot>;
}

impl<T, E: Into<std::io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: impl Display) -> Result<T, Cannot> {
        self.map_err(|cause| Cannot { action: action.to_string(), cause: cause.into() })
    }
}
