//! The interface to a hypervisor: for each VM, commands go down and events come up.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use nix::unistd::Pid;
use tokio::sync::{mpsc, oneshot, watch};
use topcluster_model::{
    BaseImage, HardwareOffer, Image, ImageKey, NodeId, SavePlan, Tier, VmId, VmLoss, VmUsage,
};
use topcluster_protocol::checkpoint::Pruning;
use topcluster_protocol::host::{Accelerator, VmOrder};
use topcluster_protocol::node::NodeOrder;
use topcluster_protocol::own_image::{ImageCache, ImageOrder, ImageReport};
use topcluster_protocol::site_image::{ImagePlan, Stock};

use crate::events::{Event, EventSender, KeeperKey, ORDER_QUEUE, VmEvent};

pub struct Machines {
    pub offer: watch::Receiver<Offer>,
    /// Gets the master's plans for the site's images.
    pub image_plans: watch::Sender<Option<Arc<ImagePlan>>>,
    /// The VMs that an earlier run of the agent left.
    pub survivors: Vec<(VmId, VmState)>,
    /// Starts the task that drives a survivor or a new VM. It must not block.
    pub drive: Box<dyn FnMut(VmId, VmPort) + Send>,
    pub lacks_bridge: bool,
    pub own_images: Option<Arc<dyn OwnImages>>,
    pub checkpoints: Option<Arc<dyn Checkpoints>>,
}

/// What a host does for resumable jobs that may have no VM on it.
pub trait Checkpoints: Send + Sync {
    fn keep_images(&self, images: Vec<BaseImage>);
    /// Gives whether the saves are gone.
    fn prune(&self, pruning: Pruning) -> BoxFuture<'static, bool>;
}

/// The host's cache of users' own images.
pub trait OwnImages: Send + Sync {
    fn cached(&self) -> ImageCache;

    fn evict(&self, key: &ImageKey);

    /// Dropping the future ends the work. `keeper` is as in `VmCommand::Obtain`.
    fn carry_out(
        self: Arc<Self>,
        order: ImageOrder,
        keeper: Option<Pid>,
        progress: ImageProgress,
    ) -> BoxFuture<'static, ImageReport>;
}

pub struct ImageProgress {
    pub(crate) key: KeeperKey,
    pub(crate) node: NodeId,
    pub(crate) source: EventSender,
}

impl ImageProgress {
    pub async fn tell(&self, line: String) {
        let (key, report) = (self.key.clone(), ImageReport::Progress(line));
        self.source.send(Event::Image { key, node: self.node, report }).await;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    pub accelerator: Option<Accelerator>,
    pub images: Vec<Image>,
    pub kept_images: Vec<Image>,
    pub hardware: HardwareOffer,
    /// What `images` were chosen from. The master may have passed over one that it now allows, so a
    /// change here is a reason for a hello.
    pub usable: Vec<BaseImage>,
    pub stock: Option<Stock>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VmState {
    Bound { node: NodeId, owner: String },
    Pooled(Tier),
}

pub struct VmPort {
    /// The commands must be applied in order, and any of them may be a repeat.
    pub commands: mpsc::Receiver<VmCommand>,
    /// Interrupts any command. It closes without a cause when the agent stops, and the VM lives on.
    pub destroy: oneshot::Receiver<VmLoss>,
    pub events: VmEvents,
}

/// `keeper` is absent if that process is outside our PID namespace.
#[derive(Debug)]
pub enum VmCommand {
    Obtain { order: Box<VmOrder>, keeper: Option<Pid> },
    Shelve(Tier),
    Plan(SavePlan),
    Order(NodeOrder),
}

pub struct VmEvents {
    vm: VmId,
    source: EventSender,
}

impl VmEvents {
    /// Waits while this VM's earlier events have not left for the master.
    pub async fn send(&self, event: VmEvent) {
        self.source.send(Event::Vm(self.vm, event)).await;
    }

    /// Sends one event before `gone`, without waiting for the master.
    pub fn send_last(&self, event: VmEvent) {
        self.source.send_now(Event::Vm(self.vm, event));
    }

    /// Never waits, and is passed on even while the VM is being destroyed.
    pub fn used(&self, usage: VmUsage) {
        self.source.send_now(Event::VmUsed(self.vm, usage));
    }

    /// Call this once the VM's domain, disk and address no longer exist.
    pub fn gone(self, cause: VmLoss) {
        self.source.send_now(Event::VmGone(self.vm, cause));
    }
}

pub(crate) struct VmHandle {
    pub(crate) commands: mpsc::Sender<VmCommand>,
    pub(crate) destroy: oneshot::Sender<VmLoss>,
}

/// Returns the relay's end of a VM, and the hypervisor's.
pub(crate) fn connect(vm: VmId, source: EventSender) -> (VmHandle, VmPort) {
    let (commands, queue) = mpsc::channel(ORDER_QUEUE);
    let (destroy, destroy_order) = oneshot::channel();
    let port = VmPort { commands: queue, destroy: destroy_order, events: VmEvents { vm, source } };
    (VmHandle { commands, destroy }, port)
}
