//! What a host's doctor compares the host with.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::host::SiteScheduler;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AboutMaster {
    pub release: String,
    pub protocol: u32,
    pub time: SystemTime,
    pub scheduler: Option<SiteScheduler>,
    /// What a hold runs on a host, and where that looks for the host agent.
    pub node_agent: PathBuf,
    pub host_socket: PathBuf,
    /// Where applications are built for.
    pub prefix: PathBuf,
    pub pool_disk_mib: u64,
}
