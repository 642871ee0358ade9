//! How a user's own image gets into a host's cache, before a VM is made from it.
//!
//! ```text
//! Resolve --> Resolved    once for a job, unless the image's name has a digest
//! Fetch   --> Ready       on each of its hosts: from the cache, from another host, or converted
//! ```
//!
//! Either may be answered by `Failed`, and `Progress` may come before.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use topcluster_model::{FixedImage, ImageKey, ImageSource, NodeId};

use crate::node::Failure;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageOrder {
    pub node: NodeId,
    pub owner: String,
    pub task: ImageTask,
    /// The job's own, which override its keeper's. They may name a proxy or a log-in.
    pub variables: Vec<(String, String)>,
    /// The site lists its registries, so the owner does not choose whose certificates count.
    pub is_restricted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageTask {
    Resolve(ImageSource),
    /// `from` is another host's agent, which has the image.
    Fetch {
        image: FixedImage,
        from: Option<SocketAddr>,
        most_mib: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageReport {
    Progress(String),
    Resolved(Box<FixedImage>),
    Ready { key: ImageKey, size_mib: u64 },
    Failed(Failure),
}

/// What a host says of its cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ImageCache {
    /// Each with its size in MiB.
    pub images: Vec<(ImageKey, u64)>,
    /// Where other hosts' agents can copy them.
    pub port: Option<u16>,
}
