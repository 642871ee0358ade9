//! Messages between the master and a host agent.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::Display;
use topcluster_model::{
    AttemptId, BaseImage, Exit, HardwareOffer, Image, ImageKey, Keeper, NodeId, SavePlan,
    SaveReport, SchedulerKind, Tier, VmId, VmLoss, VmSize, VmUsage,
};

use crate::adoption::{Answer, Request};
use crate::checkpoint::{Pruning, ResumableVm};
use crate::node::{Failure, InstalledApp, NodeOrder, NodeReport};
use crate::own_image::{ImageCache, ImageOrder, ImageReport};
use crate::site_image::{ImagePlan, Stock};
use crate::survey::{MeasureOrder, Measurements};

/// A host agent pings this often. Either side drops a link after three silent intervals.
pub const PING_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MasterToHost {
    /// The master will not serve this agent, and closes the link.
    Refused {
        reason: String,
    },
    /// The first message on a link, if the site has a scheduler other than the master's own.
    Lease(Lease),
    Pong,
    About(Box<crate::about::AboutMaster>),
    /// Answered by `Image`.
    Image(Box<ImageOrder>),
    /// Removes a user's own image from the host's cache.
    Evict(ImageKey),
    /// Binds a VM to a node. Answered by `VmReady`, `VmUnfit` or `VmGone`.
    Obtain(VmOrder),
    /// Puts a bound or paused VM into a tier, wiping a bound one first. Answered by `VmShelved` or
    /// `VmGone`.
    Shelve {
        vm: VmId,
        tier: Tier,
    },
    /// For a resumable job's VM. Answered by `Saved`, once the host has tried in that round.
    Plan {
        vm: VmId,
        plan: SavePlan,
    },
    /// The images that resumable jobs rest on, which the host keeps even if they are replaced.
    KeepImages(Vec<BaseImage>),
    /// Only for a host whose hello has a stock.
    Images(Box<ImagePlan>),
    /// Answered by `Pruned`, unless it fails.
    Prune(Box<Pruning>),
    /// Answered by `VmGone`, also for a VM that the host does not know.
    Destroy {
        vm: VmId,
    },
    /// Goes to the guest of `vm`, or without a VM to the host's keeper or install worker.
    Order {
        node: NodeId,
        vm: Option<VmId>,
        /// The job's owner. Anyone can claim an attempt, but only this user's keeper is served.
        owner: String,
        order: NodeOrder,
    },
    /// Makes the attempt's keeper exit. Answered by `KeeperLeft`, even if it has already left.
    Dismiss {
        attempt: AttemptId,
        /// The keeper's user: the job's owner, or the `SeenKeeper::user` of a rejected keeper.
        user: String,
        exit: Exit,
        #[serde(default)]
        failure: Option<Failure>,
    },
    /// The answer to `Adopt`.
    Adopted {
        ticket: u64,
        answer: Answer,
    },
    /// Answered by `Measured`, unless the host is still busy with the previous order.
    Measure(MeasureOrder),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostToMaster {
    /// Sent first on every link, and again when the images change or a guest reconnects.
    Hello(Box<HostReport>),
    Ping,
    /// From a doctor, in place of `Hello`. Answered by `About`, and the link is closed.
    Enquire,
    /// `user` is the one at the other end of the agent's socket.
    Adopt {
        ticket: u64,
        user: String,
        request: Box<Request>,
    },
    KeeperArrived(SeenKeeper),
    /// Sent only after the attempt's VMs on this host have stopped.
    KeeperLeft {
        attempt: AttemptId,
        /// The keeper's user. The attempt is affected only if this is the job's owner.
        user: String,
    },
    VmReady {
        node: NodeId,
        vm: VmId,
        address: Ipv4Addr,
        /// Without a bridge, the address is private to the job, and this is its router's port.
        #[serde(default)]
        router: Option<u16>,
        /// The VM is new, and was made from a clean state instead of being booted.
        #[serde(default)]
        is_clone: bool,
    },
    /// A pooled VM cannot be given the node's size or topology, and stays as it was.
    VmUnfit {
        node: NodeId,
        vm: VmId,
        tier: Tier,
        size: VmSize,
    },
    Image {
        node: NodeId,
        report: ImageReport,
    },
    /// Sent periodically, and once more before `VmShelved` or `VmGone`.
    VmUsed {
        vm: VmId,
        usage: VmUsage,
    },
    VmShelved {
        vm: VmId,
        tier: Tier,
        disk_mib: u64,
    },
    Saved(Box<SaveReport>),
    Pruned(Box<Pruning>),
    /// Only on a link that has brought an `Images`.
    Stock(Box<Stock>),
    /// The VM's domain, disk and address no longer exist.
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
    pub scheduler: SchedulerKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VmOrder {
    pub node: NodeId,
    pub vm: VmId,
    pub name: String,
    /// How to create the VM. Without it, the VM is resumed from the pool.
    pub create: Option<VmSpec>,
    /// What a pooled VM is resized to.
    #[serde(default)]
    pub size: Option<VmSize>,
    /// The job's owner, whom the host resolves and the guest creates.
    pub owner: String,
    /// How long the guest agent may take to answer after a boot or a resume.
    pub boot_timeout: Duration,
    /// How long a bound guest may be silent before its VM is destroyed.
    pub heartbeat_grace: Duration,
    /// The attempt's, as in `Launch`.
    #[serde(default)]
    pub secret: String,
    /// The job runs as the guest's root.
    #[serde(default)]
    pub root: bool,
    /// The digest of the owner's image, which the VM runs on the kernel of the site's.
    #[serde(default)]
    pub own_image: Option<String>,
    /// Such a VM has a router even on a host with a bridge, so that its address can move with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumable: Option<Box<ResumableVm>>,
}

impl VmOrder {
    pub fn origin(&self) -> Option<&crate::checkpoint::Origin> {
        self.resumable.as_ref()?.origin.as_ref()
    }
    /// Whether the job can take over the guest's kernel, or may have made what that kernel mounts.
    pub fn is_untrusted(&self) -> bool {
        self.root || self.own_image.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmSpec {
    pub image: String,
    /// The one that the master has on record for the VM. The host may have gone on to another.
    #[serde(default)]
    pub revision: Option<String>,
    pub cores: u32,
    pub memory_mib: u64,
}

/// The whole state of a host, from which the master corrects its own records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostReport {
    pub protocol: u32,
    /// The host's name in the scheduler.
    pub name: String,
    /// The address at which a job's other nodes reach this host.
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
    /// Absent if the host runs no VMs.
    pub accelerator: Option<Accelerator>,
    pub images: Vec<Image>,
    /// Replaced images on which resumable jobs still rest.
    #[serde(default)]
    pub kept_images: Vec<Image>,
    #[serde(default)]
    pub hardware: HardwareOffer,
    /// The master may not have heard of these, and their VMs may be gone by now.
    #[serde(default)]
    pub saves: Vec<SaveReport>,
    /// Its VMs have routers, and only their own job can reach them.
    #[serde(default)]
    pub lacks_bridge: bool,
    #[serde(default)]
    pub own_images: ImageCache,
    /// Absent if the host runs no VMs, or its agent offers whatever its images directory has.
    #[serde(default)]
    pub stock: Option<Stock>,
    pub vms: Vec<VmReport>,
    pub keepers: Vec<SeenKeeper>,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Accelerator {
    Kvm,
    Tcg,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VmReport {
    pub vm: VmId,
    /// Absent while the VM is bound to a node, or on its way to or from the pool.
    pub tier: Option<Tier>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenKeeper {
    pub keeper: Keeper,
    /// The user at the other end of the socket, which the keeper cannot forge.
    pub user: String,
}
