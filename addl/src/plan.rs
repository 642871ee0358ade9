//! What instantiating a template gives: steps with every property filled in, ready for one node.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// One action's steps on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {}

/// All that a node needs to install, verify and later remove one application.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installation {
    pub name: String,
    pub version: String,
    /// Hex digest of the resolved template and of all that it requires.
    pub digest: String,
    pub prefix: PathBuf,
}

/// A file that a `<fetch>` step needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    /// Mirrors, tried in order.
    pub urls: Vec<String>,
    pub sha256: Option<String>,
}

/// A change that an application makes to the environment of jobs and of dependent builds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnvChange {
    Set {
        name: String,
        value: String,
    },
    /// Puts `value` first in a colon-separated list.
    Prepend {
        name: String,
        value: String,
    },
}
