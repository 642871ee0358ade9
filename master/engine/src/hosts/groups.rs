//! The latency groups of the hosts, and how a placeholder was steered among them.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_placement::Topology;

use crate::{HostId, HostSet, Time};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Locality {
    /// The placeholder prefers this group, the best of those that have room.
    Group { leader: HostId, with_room: usize },
    /// The placeholder may start only in this group, until then.
    Confined { leader: HostId, until: Time },
    /// No group has room, so the placeholder prefers this many that lie near each other.
    Spanning { groups: usize },
    /// Hosts of several groups are ready this much sooner, which is more than the job loses there.
    Sooner(Duration),
    /// The best hosts are not those of one group.
    Best,
}

#[derive(Default)]
pub(crate) struct Groups {
    pub(crate) topology: Arc<Topology>,
    /// The groups of more than one host.
    pub(crate) all: Vec<Group>,
}

pub(crate) struct Group {
    pub(crate) leader: HostId,
    pub(crate) hosts: HostSet,
}
