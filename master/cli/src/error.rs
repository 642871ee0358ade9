//! Why a command failed, and with which exit code.

use std::io;
use std::path::{Path, PathBuf};

use topcluster_server::views::Problem;
use topcluster_server::{ConfigError, RestoreError, ServeError};
use topcluster_site::image::ImageError;
use topcluster_site::sandbox::SandboxError;

use crate::client::ClientError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CliError {
    #[error("{}", located(file, problem))]
    Document { file: PathBuf, problem: Problem },
    #[error("{}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error(transparent)]
    Template(#[from] topcluster_addl::Error),
    #[error(transparent)]
    Step(#[from] topcluster_installer::InstallError),
    #[error(transparent)]
    Replay(#[from] topcluster_replay::ReplayError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Restore(#[from] RestoreError),
    #[error(transparent)]
    Serve(#[from] ServeError),
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// `file:line:column: message`, as editors expect, with the parts that are known.
pub(crate) fn located(file: &Path, problem: &Problem) -> String {
    let place = [problem.line, problem.column].into_iter().flatten().map(|part| format!(":{part}"));
    format!("{}{}: {}", file.display(), place.collect::<String>(), problem.message)
}

impl CliError {
    pub(crate) fn unreadable(file: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Unreadable { file: file.into(), cause }
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::Document { .. }
            | Self::Unreadable { .. }
            | Self::Template(_)
            | Self::Replay(_)
            | Self::Config(_)
            | Self::Restore(_)
            | Self::Image(ImageError::BadRecipe { .. } | ImageError::Unsuitable { .. })
            | Self::Serve(ServeError::NoPartitions)
            | Self::Client(ClientError::BadInput(_)) => 2,
            Self::Sandbox(error) => error.exit_code(),
            _ => 1,
        }
    }

    /// As with `topcluster jobs | head`, which needs no complaint.
    pub(crate) fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }
}
