//! What instantiating a template gives: steps with every property filled in, ready for one node.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Where a `Run` step finds `${cores}`, which only the node knows.
pub const CORES_VARIABLE: &str = "ADDL_CORES";

/// One action's steps on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Such as `deploy of mpich/4.0`.
    pub title: String,
    /// What the author should know before the steps run.
    pub notes: Vec<String>,
    pub environment: Vec<EnvChange>,
    pub steps: Vec<Step>,
}

impl Plan {
    pub fn barriers(&self) -> usize {
        self.steps.iter().filter(|step| step.operation == Operation::Barrier).count()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// Where the step is written, as `file:line`.
    pub origin: String,
    /// Whether the step also runs on a node that unpacks a kept build.
    pub repeated: bool,
    pub operation: Operation,
}

/// Relative paths start in the plan's working directory.
///
/// `Run`'s `values` are environment variables that carry the text which must not become shell code.
/// `FetchList` fetches what each `URL PATH [SHA256]` line of `list` names into the directory `to`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Run { script: String, values: Vec<(String, String)>, directory: PathBuf },
    Fetch { package: Package, to: PathBuf, executable: bool },
    FetchList { list: PathBuf, to: PathBuf, optional: bool },
    Unpack { from: PathBuf, to: PathBuf, strip: u32 },
    Copy { from: PathBuf, to: PathBuf },
    Write { to: PathBuf, text: String, mode: u32 },
    MakeDirectory(PathBuf),
    Env(EnvChange),
    Barrier,
}

/// All that a node needs to install, verify and later remove one application.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installation {
    pub name: String,
    pub version: String,
    /// Hex digest of the resolved template and of all that it requires.
    pub digest: String,
    pub prefix: PathBuf,
    pub description: String,
    pub deploy: Plan,
    pub verify: Plan,
    pub undeploy: Plan,
    /// The variables that the application needs, with those of its dependencies first.
    pub environment: Vec<EnvChange>,
}

/// A file that a `<fetch>` step needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    pub urls: Vec<String>,
    pub sha256: Option<String>,
}

/// A change that an application makes to the environment of jobs and of dependent builds.
///
/// `Prepend` puts `value` first in a colon-separated list. `Load` reads the `NAME=value` and
/// `NAME+=value` lines of a file that the installation wrote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnvChange {
    Set { name: String, value: String },
    Prepend { name: String, value: String },
    Load { file: PathBuf },
}
