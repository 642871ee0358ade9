//! The engine's state as records that can be stored one by one.

use serde::{Deserialize, Serialize};
use topcluster_model::{Name, SchedulerQueue, VmId};

use crate::cache::{AppUsage, ImageUsage, Requests};
use crate::{Allocation, AllocationId, BuildKey, Host, HostId, Vm};

/// A record sorts after those that it refers to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordKey {
    Totals,
    App(Name),
    Image(Name),
    Build(BuildKey),
    Host(HostId),
    Vm(VmId),
    Allocation(AllocationId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Totals {
        last_vm: u64,
        requests: Requests,
        queues: Vec<SchedulerQueue>,
        paused: bool,
        #[serde(default)]
        saving_per_gib: Option<std::time::Duration>,
    },
    App(Name, AppUsage),
    Image(Name, ImageUsage),
    Build(BuildKey),
    Host(HostId, Box<Host>),
    Vm(Box<Vm>),
    Allocation(Box<Allocation>),
}
