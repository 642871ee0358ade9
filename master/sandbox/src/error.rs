//! Why a sandbox command failed, and with which exit code.

use std::io;
use std::path::{Path, PathBuf};

use topcluster_images::ImageError;
use topcluster_protocol::tls::CredentialError;

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("a sandbox needs root to make and enter its namespaces; run this with sudo")]
    NotRoot,
    #[error("no sandbox is running in {}; start one with `topcluster sandbox up`", .0.display())]
    NotRunning(PathBuf),
    #[error("the sandbox has no user {name:?}; it has root, alice and bob")]
    UnknownUser { name: String },
    #[error("the sandbox has no node {name:?}; it has {}", known.join(", "))]
    UnknownNode { name: String, known: Vec<String> },
    #[error("{described} hosts are described, but the sandbox is to have {limit} at most")]
    TooManyHosts { described: usize, limit: usize },
    #[error("cannot set {key}: {parent} is not a table")]
    NotATable { key: String, parent: String },
    #[error("{}: {cause}", path.display())]
    Settings { path: PathBuf, cause: Box<toml::de::Error> },
    #[error("{} has format {found}, which this release cannot read", path.display())]
    Format { path: PathBuf, found: u32 },
    #[error("{0} is not installed; `scripts/setup` installs what a sandbox needs")]
    NotInstalled(&'static str),
    #[error("OpenPBS's server is not installed in {}; set TOPCLUSTER_OPENPBS to its prefix", .0.display())]
    NoPbs(PathBuf),
    #[error("--realistic is for Slurm, and this sandbox has PBS")]
    RealisticPbs,
    #[error(
        "--realistic needs the cgroup controller `{0}`, which this process's cgroup does not hand down"
    )]
    NoController(&'static str),
    #[error("{name} is not in {searched}; build it with `{build}`")]
    NotBuilt { name: &'static str, searched: String, build: &'static str },
    #[error("{} is linked dynamically, so guests cannot run it; build it with `{build}`", path.display())]
    NotStatic { path: PathBuf, build: &'static str },
    #[error("cannot run {program}: {cause}")]
    Command { program: String, cause: io::Error },
    #[error("{daemon} {problem}. The end of {}:\n{tail}", log.display())]
    Daemon { daemon: String, problem: String, log: PathBuf, tail: String },
    #[error("only `topcluster sandbox up` can start the supervisor")]
    NotInit,
    #[error("cannot run `ip {arguments}`: {stderr}")]
    Ip { arguments: String, stderr: String },
    #[error("cannot make a key: {0}")]
    Random(getrandom::Error),
    #[error("cannot write the sandbox's settings: {0}")]
    Serialize(#[from] toml::ser::Error),
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: io::Error },
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error("cannot build the sandbox's images: {0}")]
    Image(#[from] ImageError),
}

impl SandboxError {
    /// 2 for bad input, the shell's codes for a command that cannot be run, and 1 otherwise.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::UnknownUser { .. }
            | Self::UnknownNode { .. }
            | Self::TooManyHosts { .. }
            | Self::RealisticPbs
            | Self::NotATable { .. } => 2,
            Self::Command { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
            Self::Command { .. } => 126,
            _ => 1,
        }
    }
}

pub(super) type Result<T, E = SandboxError> = std::result::Result<T, E>;

/// Says what a failed system call was for.
pub(super) trait Context<T>: Sized {
    fn to(self, action: &str) -> Result<T>;

    fn on(self, verb: &str, path: impl AsRef<Path>) -> Result<T> {
        self.to(&format!("{verb} {}", path.as_ref().display()))
    }
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: &str) -> Result<T> {
        self.map_err(|cause| SandboxError::System { action: action.into(), cause: cause.into() })
    }
}
