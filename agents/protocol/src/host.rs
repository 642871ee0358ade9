//! Between the master and a host agent.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::{AttemptId, Exit, NodeId, RunMode, Tier, VmId, VmUsage};

use crate::node::{InstalledApp, Keeper, NodeOrder, NodeReport};
use crate::survey::{MeasureOrder, Measurements};

/// A host agent pings this often, and either side drops a link that is silent for three times it.
pub const PING_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MasterToHost {
    /// The master will not serve this agent, and closes the link.
    Refused {
        reason: String,
    },
    /// First on a link to a master whose scheduler runs apart from it.
    Lease(Lease),
    Pong,
    About(Box<crate::about::AboutMaster>),
    /// Binds a VM to a node. Answered by `VmReady` or `VmGone`.
    Obtain(VmOrder),
    /// Puts a bound or paused VM into a tier, wiping a bound one first. Answered by `VmShelved` or
    /// `VmGone`.
    Shelve {
        vm: VmId,
        tier: Tier,
    },
    /// Answered by `VmGone`, also for a VM that the host does not know.
    Destroy {
        vm: VmId,
    },
    /// For the guest of `vm`, or without one for the host itself: its keeper or an install worker.
    Order {
        node: NodeId,
        vm: Option<VmId>,
        /// The job's owner. Anyone can claim an attempt, but only this user's keeper is served.
        owner: String,
        order: NodeOrder,
    },
    /// Lets the attempt's keeper exit with this status. Answered by `KeeperLeft`, also if it has.
    Dismiss {
        attempt: AttemptId,
        /// Whose keeper: the job's owner, or the `SeenKeeper::user` of one that is turned away.
        user: String,
        exit: Exit,
    },
    /// Answered by `Measured`, unless the host is still busy with the last.
    Measure(MeasureOrder),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostToMaster {
    /// First on every link, and again whenever the images change or a guest's link was remade.
    Hello(Box<HostReport>),
    Ping,
    /// From a doctor, in place of `Hello`. Answered by `About`, and the link is closed.
    Enquire,
    KeeperArrived(SeenKeeper),
    /// Sent only after the attempt's VMs on this host have stopped.
    KeeperLeft {
        attempt: AttemptId,
        /// As in `SeenKeeper`. It means nothing to the attempt unless this is the job's owner.
        user: String,
    },
    VmReady {
        node: NodeId,
        vm: VmId,
        address: Ipv4Addr,
    },
    /// Now and then, and last before `VmShelved` or `VmGone`.
    VmUsed {
        vm: VmId,
        usage: VmUsage,
    },
    VmShelved {
        vm: VmId,
        tier: Tier,
        disk_mib: u64,
    },
    /// Its domain, disk and address no longer exist.
    VmGone {
        vm: VmId,
        cause: VmLoss,
    },
    Report {
        node: NodeId,
        report: NodeReport,
    },
    Measured(Measurements),
}

/// A host that reaches neither master nor scheduler stops its jobs within `term`, because after
/// that they may be started elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub term: Duration,
    pub scheduler: SiteScheduler,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SiteScheduler {
    Slurm,
    Pbs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VmOrder {
    pub node: NodeId,
    pub vm: VmId,
    pub name: String,
    /// How to create the VM. Without it, the VM is resumed from the pool.
    pub create: Option<VmSpec>,
    /// The job's owner, whom the host resolves and the guest creates.
    pub owner: String,
    /// How long the guest agent may take to answer after a boot or a resume.
    pub boot_timeout: Duration,
    /// How long a bound guest may be silent before its VM is destroyed.
    pub heartbeat_grace: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmSpec {
    pub image: String,
    pub cores: u32,
    pub memory_mib: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum VmLoss {
    #[error("it was destroyed as ordered")]
    Ordered,
    #[error("its keeper ended")]
    KeeperLeft,
    #[error("its agent did not answer in time after it started")]
    BootTimedOut,
    #[error("it went over its job's limit on memory")]
    OutOfMemory,
    #[error("its heartbeat stopped")]
    HeartbeatLost,
    #[error("{0}")]
    Failed(String),
}

/// All that a host is and has, from which the master corrects its own records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostReport {
    pub protocol: u32,
    /// As the scheduler calls it.
    pub name: String,
    /// Where the other nodes of a job reach it.
    pub address: IpAddr,
    /// `ID-VERSION_ID` of os-release, such as `debian-12`.
    pub os: String,
    /// As `uname -m` prints it.
    pub architecture: String,
    /// Equal on hosts that can run each other's native builds.
    pub microarchitecture: String,
    /// Applications that the admin installed, as `name/version`.
    pub preinstalled: Vec<String>,
    /// What is under the site prefix; absent if the host installs nothing.
    pub installed: Option<Vec<InstalledApp>>,
    /// `kvm` or `tcg`; absent if the host runs no VMs.
    pub accelerator: Option<String>,
    pub images: Vec<ImageReport>,
    pub vms: Vec<VmReport>,
    pub keepers: Vec<SeenKeeper>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageReport {
    pub name: String,
    pub os: String,
    /// Changes with the image, the node agent or the hypervisor, which retires pooled VMs.
    pub revision: String,
    pub mode: RunMode,
    /// Whether a VM that has run one owner's payload may serve another.
    pub shared: bool,
    /// If there are any, only their members' jobs get the image.
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmReport {
    pub vm: VmId,
    /// Absent while it is bound to a node or on its way to or from the pool.
    pub tier: Option<Tier>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenKeeper {
    pub keeper: Keeper,
    /// The socket's peer, which the keeper cannot choose.
    pub user: String,
}
