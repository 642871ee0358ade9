//! One of a job's nodes, as the others know it.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use topcluster_model::NodeKind;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    /// The scheduler's name for the host, which differs from `name` if the node is a VM.
    #[serde(default)]
    pub host: String,
    pub address: IpAddr,
    pub cores: u32,
    pub kind: NodeKind,
    /// Where its router listens, if it is a VM on a host without a bridge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub router: Option<SocketAddr>,
}
