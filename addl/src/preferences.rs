//! Which versions of its applications a site prefers, and which it wants its users to leave.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A job gets the version that sorts first among those that will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Default,
    Ordinary,
    Deprecated,
}

/// Names are kept in lower case. A version needs no template, since hosts may have it preinstalled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Preferences {
    defaults: BTreeMap<String, String>,
    /// What users are told, by `name/version`.
    deprecations: BTreeMap<String, String>,
}

fn key(name: &str, version: &str) -> String {
    format!("{}/{version}", name.to_lowercase())
}

impl Preferences {
    pub fn default_of(&self, name: &str) -> Option<&str> {
        self.defaults.get(&name.to_lowercase()).map(String::as_str)
    }

    /// The message, which may be empty, if the version is deprecated.
    pub fn deprecation(&self, name: &str, version: &str) -> Option<&str> {
        self.deprecations.get(&key(name, version)).map(String::as_str)
    }

    pub fn has_deprecations(&self) -> bool {
        !self.deprecations.is_empty()
    }

    pub fn standing(&self, name: &str, version: &str) -> Standing {
        match self.deprecation(name, version) {
            Some(_) => Standing::Deprecated,
            None if self.default_of(name) == Some(version) => Standing::Default,
            None => Standing::Ordinary,
        }
    }

    pub fn set_default(&mut self, name: &str, version: Option<&str>) {
        match version {
            Some(version) => self.defaults.insert(name.to_lowercase(), version.into()),
            None => self.defaults.remove(&name.to_lowercase()),
        };
    }

    pub fn set_deprecation(&mut self, name: &str, version: &str, message: Option<&str>) {
        match message {
            Some(message) => self.deprecations.insert(key(name, version), message.into()),
            None => self.deprecations.remove(&key(name, version)),
        };
    }

    pub fn clear_deprecations(&mut self) {
        self.deprecations.clear();
    }
}
