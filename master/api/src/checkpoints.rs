//! Resumable jobs.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Resumable {
    /// How long the job has run over all of its allocations, and how long it may.
    pub used_seconds: f64,
    pub total_seconds: f64,
    pub last: Option<LastCheckpoint>,
    /// Why the latest try at saving it has failed, while it runs on.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LastCheckpoint {
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String, format = DateTime)]
    pub saved: SystemTime,
    /// For people.
    pub cause: String,
    pub size_mib: u64,
    /// How long saving took.
    pub seconds: f64,
    /// The job may have run on past it.
    pub outdated: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, default)]
pub struct Resume {
    /// Go on even from a checkpoint that the job has run past.
    pub rewind: bool,
}
