//! What a host's doctor compares the host with.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use topcluster_model::SchedulerKind;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AboutMaster {
    pub release: String,
    pub protocol: u32,
    pub time: SystemTime,
    pub scheduler: Option<SchedulerKind>,
    /// The program that a placeholder runs on a host, and the socket to which it connects.
    pub node_agent: PathBuf,
    pub host_socket: PathBuf,
    /// The directory that applications are built for.
    pub prefix: PathBuf,
    pub pool_disk_mib: u64,
    /// The budgets for users' own images and for the prefix, unless the master is too old to tell.
    #[serde(default)]
    pub pool_images_mib: Option<u64>,
    #[serde(default)]
    pub room_on_host_mib: Option<u64>,
}
