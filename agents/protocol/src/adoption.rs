//! How a command in the scheduler's own job asks for nodes.
//!
//! ```text
//! exec --Request--> host agent --Adopt--> master, which asks the scheduler about the job
//!      <--Answer---            <-Adopted-
//! ```
//!
//! The host agent answers by itself if the job has a keeper there, or if the master is away.

use serde::{Deserialize, Serialize};
use topcluster_model::{AttemptId, Outputs, Resumability, Software};

pub const DEFAULT_HOST_SOCKET: &str = "/run/topcluster/host.sock";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Without a job, the master only says whether the site has the software.
    pub job: Option<Claim>,
    pub software: Software,
    /// Without a job, the caller would rather have `Warned` than `Available`.
    #[serde(default)]
    pub wants_warnings: bool,
}

/// What a command's variables say of its job. None of it is believed before the scheduler agrees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub id: String,
    /// The job's cores on each of its hosts.
    pub cores: Vec<u32>,
    /// A random number, by which a caller that asks again is known.
    pub caller: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumable: Option<ResumableScript>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResumableScript {
    pub asked: Resumability,
    pub outputs: Outputs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// The site has the software.
    Available,
    /// The site has the software, and has this to say of it.
    Warned(Vec<String>),
    /// The caller is the job's first, and must start its keepers.
    Adopted(Adoption),
    /// Another caller is starting the keepers, which will listen at this name.
    Starting { socket: String },
    /// The job's keeper on this host listens at this name.
    Kept { socket: String, is_master_away: bool },
    /// The same request would be refused again.
    Refused(String),
    /// The site cannot serve the request now, for this reason.
    Later(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Adoption {
    pub attempt: AttemptId,
    pub token: String,
    pub hosts: u32,
    /// What the scheduler's release and configuration mean for the keepers.
    pub keeper_options: Vec<String>,
    /// For the job's owner.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// The name of the abstract socket on which each of an attempt's keepers receives commands.
pub fn keeper_socket(attempt: AttemptId, token: &str) -> String {
    use sha2::{Digest, Sha256};
    // Other users see the name, and must not be able to take it first.
    format!("topcluster-{attempt}-{}", hex::encode(&Sha256::digest(token)[..8]))
}
