//! The system that a template is instantiated for, and conditions on it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Platform {
    /// Such as `debian-13`.
    pub os: Arc<str>,
    /// As `uname -m` prints it.
    pub architecture: Arc<str>,
}

impl Platform {
    /// `rocky` and `rocky-9` both match `rocky-9.4`. An absent list matches everything.
    pub(crate) fn matches(&self, systems: Option<&str>, architectures: Option<&str>) -> bool {
        let os = self.os.to_lowercase();
        let is_os = |wanted: &str| {
            let rest = os.strip_prefix(&wanted.to_lowercase());
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.']))
        };
        let is_architecture = |wanted| kernel_name(wanted) == kernel_name(&self.architecture);
        systems.is_none_or(|list| items(list).any(is_os))
            && architectures.is_none_or(|list| items(list).any(is_architecture))
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.os, self.architecture)
    }
}

fn kernel_name(architecture: &str) -> String {
    match architecture.to_lowercase().as_str() {
        "amd64" | "x86-64" => "x86_64".to_owned(),
        "arm64" => "aarch64".to_owned(),
        "ppc64el" => "ppc64le".to_owned(),
        other => other.to_owned(),
    }
}

/// The items of a list that commas or white space separate.
pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}
