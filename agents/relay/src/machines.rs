//! The interface to a hypervisor: for each VM, commands go down and events come up.

use nix::unistd::Pid;
use tokio::sync::{mpsc, oneshot, watch};
use topcluster_model::{Image, NodeId, Tier, VmId, VmLoss, VmUsage};
use topcluster_protocol::host::{Accelerator, VmOrder};
use topcluster_protocol::node::NodeOrder;

use crate::events::{Event, EventSender, ORDER_QUEUE, VmEvent};

pub struct Machines {
    pub offer: watch::Receiver<Offer>,
    /// The VMs that an earlier run of the agent left.
    pub survivors: Vec<(VmId, VmState)>,
    /// Starts the task that drives a survivor or a new VM. It must not block.
    pub drive: Box<dyn FnMut(VmId, VmPort) + Send>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    pub accelerator: Option<Accelerator>,
    pub images: Vec<Image>,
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
