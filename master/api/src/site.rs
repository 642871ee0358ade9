//! The masters, their configuration and credential, and what admins have done.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Masters {
    /// The machine of the master that answers.
    pub active: String,
    /// Counts the starts and take-overs. Absent at a site with one master.
    pub term: Option<u64>,
    /// Absent unless one has been seen in the last seconds.
    pub standby: Option<Standby>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Standby {
    pub name: String,
    /// Why it could not serve the site as the active master does.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reloaded {
    /// The machine and the file that was read.
    pub machine: String,
    pub file: String,
    /// Keys of master.toml, such as `pool.max_vms`.
    pub changed: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CredentialStatus {
    /// The machine and the file from which to copy it.
    pub machine: String,
    pub file: String,
    /// The ids of its keys, the newest first.
    pub keys: Vec<String>,
    /// While there are several keys: the hosts, and the standby, that have not used the newest.
    pub waiting_for: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String, format = DateTime)]
    pub time: SystemTime,
    /// Absent for a signal, whose sender is not known.
    pub admin: Option<String>,
    /// Who had logged in, if they became `admin` through sudo or su.
    pub login: Option<String>,
    /// Such as `socket`, or `token 3f2a91c07be4 from 10.0.0.7`.
    pub via: String,
    /// The request's method and path.
    pub action: String,
    /// What such a request does, in the words of the OpenAPI document.
    pub summary: Option<String>,
    /// What the path does not say, or why the request was refused.
    pub detail: Option<String>,
    /// The answer's HTTP status. Absent if there was no answer, though it may have been done.
    pub status: Option<u16>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AuditFilter {
    /// As the admin, or as the one who had logged in.
    pub user: Option<String>,
    #[serde(default, with = "humantime_serde")]
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<SystemTime>,
    /// Only so many of the latest.
    pub limit: Option<usize>,
}
