//! What users and projects have used.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Hours count from getting hosts to the payload's end, in each job's last attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub user: String,
    pub project: Option<String>,
    /// That got hosts, with a sweep's members one by one.
    pub jobs: u64,
    pub core_hours: f64,
    /// The part of `core_hours` that was in VMs.
    pub virtual_core_hours: f64,
    /// The part of `core_hours` before the payload started.
    pub preparation_core_hours: f64,
}
