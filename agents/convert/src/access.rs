//! What the owner of a job brings to a registry.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

/// The variables of the job's owner that bear on registries.
pub const VARIABLES: &[&str] = &[
    "APPTAINER_DOCKER_USERNAME",
    "APPTAINER_DOCKER_PASSWORD",
    "SINGULARITY_DOCKER_USERNAME",
    "SINGULARITY_DOCKER_PASSWORD",
    "REGISTRY_AUTH_FILE",
    "XDG_RUNTIME_DIR",
    "DOCKER_CONFIG",
    "APPTAINER_NO_HTTPS",
    "APPTAINER_NOHTTPS",
    "SSL_CERT_FILE",
    "http_proxy",
    "HTTP_PROXY",
    "https_proxy",
    "HTTPS_PROXY",
    "all_proxy",
    "ALL_PROXY",
    "no_proxy",
    "NO_PROXY",
    // Credential helpers are found by the first, and find their stores by the rest.
    "PATH",
    "DBUS_SESSION_BUS_ADDRESS",
    "GNUPGHOME",
    "PASSWORD_STORE_DIR",
];

/// The owner's home and values of [`VARIABLES`]. The environment of the process is never read.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Access {
    pub home: PathBuf,
    pub variables: BTreeMap<String, String>,
    /// Only the machine's settings say who may answer for a registry. Otherwise a proxy of the
    /// owner's could answer for one that the site allows.
    pub is_restricted: bool,
}

impl Access {
    /// An empty variable counts as unset.
    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// Leaves out the values, since some are passwords.
impl fmt::Debug for Access {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.variables.keys();
        out.debug_struct("Access").field("home", &self.home).field("variables", &names).finish()
    }
}
