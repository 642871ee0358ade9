//! Tokens and credentials.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// The Unix account that it stands for.
    pub user: String,
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String, example = "30days")]
    pub lifetime: Duration,
    #[serde(default)]
    pub note: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: String,
    pub user: String,
    pub note: String,
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String, format = DateTime)]
    pub expires: SystemTime,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub token: Token,
    pub secret: String,
}

/// The way to the dashboard through `ssh`.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Tunnel {
    /// The master's machine.
    pub host: String,
    pub socket: String,
    pub token: IssuedToken,
}

/// The payload of the MUNGE credential for a request.
pub fn munge_purpose(method: &str, path_and_query: &str) -> String {
    format!("topcluster {method} {path_and_query}")
}
