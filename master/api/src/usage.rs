//! What ran where, and what the pool saved.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What the rows of a report can be by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UsageKey {
    User,
    Account,
    Image,
    Application,
}

impl UsageKey {
    pub const ALL: [Self; 4] = [Self::User, Self::Account, Self::Image, Self::Application];
    pub const USUAL: [Self; 2] = [Self::User, Self::Account];

    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Account => "account",
            Self::Image => "image",
            Self::Application => "application",
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("usage is reported by user, account, image or application, and not by `{0}`")]
pub struct BadUsageKey(String);

impl FromStr for UsageKey {
    type Err = BadUsageKey;

    fn from_str(text: &str) -> Result<Self, BadUsageKey> {
        match text.trim() {
            "project" => Ok(Self::Account),
            name => Self::ALL
                .into_iter()
                .find(|it| it.name() == name)
                .ok_or_else(|| BadUsageKey(name.into())),
        }
    }
}

/// Hours count from getting hosts to the payload's end, in each job's last attempt. A key that the
/// report is not by is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Usage {
    pub user: Option<String>,
    /// The account that the job named.
    pub project: Option<String>,
    /// The site's or the user's own. Bare metal has none.
    pub image: Option<String>,
    /// All that the job named, as `name/version` with commas between them.
    pub application: Option<String>,
    /// That got hosts, with a sweep's members one by one. A job counts under each of its images.
    pub jobs: u64,
    pub core_hours: f64,
    /// The part of `core_hours` that was in VMs.
    pub virtual_core_hours: f64,
    /// The part of `core_hours` before the payload started.
    pub preparation_core_hours: f64,
    /// The part of `core_hours` that was on bare metal.
    pub physical_core_hours: f64,
    /// The part of `jobs` that had a VM.
    pub virtual_jobs: u64,
    /// The VMs that were made ready, and those of them that came from the pool.
    pub vms: u64,
    pub pooled_vms: u64,
    /// How much sooner those from the pool were ready than new ones, by measured times.
    pub saved_seconds: f64,
    /// The same, with each VM's time multiplied by its cores.
    pub saved_core_hours: f64,
}
