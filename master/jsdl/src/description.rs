//! One job, whatever kind of document it was read from.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::{NodeKind, Shape};

/// A value with the line it came from, so that the site can point at it when it refuses a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Located<T> {
    pub value: T,
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobDescription {
    pub name: Option<String>,
    /// The account that the scheduler bills.
    pub project: Option<Located<String>>,
    pub queue: Option<Located<String>>,
    pub application: Option<Located<Application>>,
    pub command: Command,
    pub resources: Resources,
    /// Whether a fault of the site may start the job again.
    pub rerunnable: bool,
    /// What the document requires and this release cannot honour. Such a job is read, but not run.
    pub unsupported: Vec<Located<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Application {
    pub name: String,
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// Absent when the application's template names the program.
    pub executable: Option<String>,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub working_directory: Option<String>,
    pub input: Option<String>,
    pub output: Option<String>,
    pub error: Option<String>,
    /// The account that the document expects to run as.
    pub user: Option<Located<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub shape: Located<Shape>,
    /// Per node for `Shape::Nodes`, per core for `Shape::Cores`.
    pub memory_mib: Option<Located<u64>>,
    pub wall_time: Option<Located<Duration>>,
    /// `OperatingSystemVersion`, in lower case, such as `debian-13`.
    pub os: Option<Located<String>>,
    /// As `uname -m` prints it.
    pub architecture: Option<Located<String>>,
    /// The only hosts that the job may use.
    pub hosts: Option<Located<Vec<String>>>,
    pub node_kind: Option<Located<NodeKind>>,
    pub exclusive: bool,
}
