//! Files that are brought to a job before it starts, and taken from it when it has ended.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transfer {
    /// A relative path without `..`.
    pub name: String,
    /// An index in `Setup::file_systems`. Without one, `name` is in the working directory.
    pub file_system: Option<usize>,
    pub source: Option<Source>,
    pub target: Option<Target>,
    pub creation: Creation,
    pub delete: bool,
    /// The master's proof to a keeper that the job named this transfer.
    pub permit: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Remote(Remote),
    Inline(String),
    /// A path on the submitting machine, and the master's copy once there is one.
    Submitter(String, Option<Upload>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Remote(Remote),
    /// The master keeps the file under this relative path, for `topcluster fetch`.
    Submitter(String),
}

/// A place that the job's host reaches as the job's owner.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remote {
    File(String),
    /// `url` has no user or password. `login` is `USER:PASSWORD`.
    Http {
        url: String,
        login: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    pub sha256: String,
    #[serde(default)]
    pub kind: FileKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    #[default]
    File,
    Executable,
    /// A tar archive of its contents.
    Directory,
}

/// What to do if the destination exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Creation {
    #[default]
    Overwrite,
    Append,
    DontOverwrite,
}

/// Omits the login, and also the query, which is a credential in a signed URL.
impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => f.write_str(path),
            Self::Http { url, .. } => f.write_str(url.split(['?', '#']).next().unwrap_or_default()),
        }
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}
