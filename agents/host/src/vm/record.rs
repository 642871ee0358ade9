//! `vm.json`: what a restarted agent needs to take a VM over.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use topcluster_model::VmId;
use topcluster_protocol::guest::Account;
use topcluster_protocol::host::VmOrder;
use topcluster_relay::JobCgroups;

use crate::file_server::FileServer;
use crate::process::Process;
use crate::router::Router;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) format: u32,
    /// Neither the record nor the disk is synced, so both are valid only until the host reboots.
    pub(super) boot_id: String,
    pub(super) id: VmId,
    pub(super) name: String,
    pub(super) uuid: String,
    pub(super) cores: u32,
    /// On the bridge. A VM that has none gets a router for each job.
    pub(super) address: Option<Ipv4Addr>,
    pub(super) phase: Phase,
    #[serde(default)]
    pub(super) confinement: Confinement,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    Bound(Box<Tenancy>),
    Paused,
    Saved,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Tenancy {
    pub(super) order: VmOrder,
    pub(super) owner: Account,
}

impl Record {
    pub(super) const FORMAT: u32 = 1;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Confinement {
    pub(super) qemu: Option<Process>,
    pub(super) earlier_cpu_seconds: f64,
    pub(super) keeper: Option<Process>,
    #[serde(default)]
    pub(super) cgroups: JobCgroups,
    pub(super) is_suspended: bool,
    pub(super) file_server: Option<FileServer>,
    pub(super) router: Option<Router>,
    /// The job's nodes, and the scheduler's servers if the guest has joined it.
    pub(super) peers: BTreeSet<Ipv4Addr>,
}
