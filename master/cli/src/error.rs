//! Why a command failed, and with which exit code.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use topcluster_api::Problem;
use topcluster_images::ImageError;
use topcluster_sandbox::SandboxError;
use topcluster_server::{ConfigError, RestoreError, ServeError};

use crate::client::ClientError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CliError {
    #[error("{}", located(file, problem))]
    Document { file: PathBuf, problem: Problem },
    #[error("{}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("{}: no .addl file in it describes an application", .0.display())]
    NoTemplates(PathBuf),
    #[error("give a job's file, --wrap COMMAND, or a script on standard input")]
    NoJob,
    #[error("{path}: {cause}")]
    Fetch { path: String, cause: io::Error },
    #[error("interrupted; its jobs are cancelled")]
    ReplayInterrupted,
    #[error(transparent)]
    Bench(#[from] crate::bench::BenchError),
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
    Host(#[from] topcluster_relay::RelayError),
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(crate) type Result<T, E = CliError> = std::result::Result<T, E>;

/// `file:line:column: message`, as editors expect, with the parts that are known.
pub(crate) fn located(file: &Path, problem: &Problem) -> String {
    let place = [problem.line, problem.column].into_iter().flatten().map(|part| format!(":{part}"));
    format!("{}{}: {}", file.display(), place.collect::<String>(), problem.message)
}

impl CliError {
    /// Line 0 stands for the file as a whole.
    pub(crate) fn in_file(file: &Path, line: u32, message: impl Display) -> Self {
        Self::Document { file: file.into(), problem: Problem::at(line, message.to_string()) }
    }

    /// Blames a file for the input that the master refused.
    pub(crate) fn of_request(file: &Path) -> impl FnOnce(ClientError) -> Self {
        |error| match error {
            ClientError::BadInput(problem) => Self::Document { file: file.into(), problem },
            other => other.into(),
        }
    }

    pub(crate) fn unreadable(file: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Unreadable { file: file.into(), cause }
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::Document { .. }
            | Self::Unreadable { .. }
            | Self::NoTemplates(_)
            | Self::NoJob
            | Self::Template(_)
            | Self::Replay(_)
            | Self::Config(_)
            | Self::Restore(_)
            | Self::Image(ImageError::BadRecipe(_) | ImageError::Unsuitable { .. })
            | Self::Serve(ServeError::NoPartitions(_) | ServeError::NoStandby(_))
            | Self::Client(ClientError::BadInput(_)) => 2,
            Self::Sandbox(error) => error.exit_code(),
            _ => 1,
        }
    }

    /// A closed pipe, as in `topcluster jobs | head`, needs no message.
    pub(crate) fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }
}
