//! The seam to a hypervisor: for each VM, commands go down and events come up.

use std::net::Ipv4Addr;

use nix::unistd::Pid;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_blocking;
use topcluster_model::{NodeId, Tier, VmId, VmUsage};
use topcluster_protocol::guest::Account;
use topcluster_protocol::host::{ImageReport, VmLoss, VmOrder};
use topcluster_protocol::node::{NodeOrder, NodeReport};

use crate::accounts;
use crate::events::{Event, ORDER_QUEUE, Source};

pub struct Machines {
    pub offer: watch::Receiver<Offer>,
    /// The VMs that an earlier run of the agent left.
    pub survivors: Vec<(VmId, Standing)>,
    /// Starts the task that drives a survivor or a new VM. It must not block.
    pub drive: Box<dyn FnMut(VmId, VmPort) + Send>,
}

/// What the host can start now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    pub accelerator: Option<String>,
    pub images: Vec<ImageReport>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Bound { node: NodeId, owner: String },
    Pooled(Tier),
}

/// The hypervisor's end of one VM.
pub struct VmPort {
    /// To be applied in order. Each may be a repeat.
    pub commands: mpsc::Receiver<VmCommand>,
    /// Interrupts any command. It closes without a cause when the agent stops, and the VM lives on.
    pub destroy: oneshot::Receiver<VmLoss>,
    pub events: VmEvents,
}

#[derive(Debug)]
pub enum VmCommand {
    /// `keeper` is absent if that process is outside our PID namespace.
    Obtain {
        order: Box<VmOrder>,
        owner: Account,
        keeper: Option<Pid>,
    },
    Shelve(Tier),
    Order(NodeOrder),
}

#[derive(Debug, PartialEq)]
pub enum VmEvent {
    Ready {
        node: NodeId,
        address: Ipv4Addr,
    },
    /// The link to the guest was remade, and what was in flight may be lost.
    Relinked,
    /// The end of its console.
    Console(Vec<u8>),
    Report {
        node: NodeId,
        report: NodeReport,
    },
    /// `left` is the node to which it was bound.
    Shelved {
        left: Option<NodeId>,
        tier: Tier,
        disk_mib: u64,
    },
}

#[derive(Clone)]
pub struct VmEvents {
    vm: VmId,
    source: Source,
}

impl VmEvents {
    /// Waits while this VM's earlier events have not left for the master.
    pub async fn send(&self, event: VmEvent) {
        self.source.send(Event::Vm(self.vm, event)).await;
    }

    /// For one event before `gone`, which must not wait for the master.
    pub fn send_last(&self, event: VmEvent) {
        self.source.send_now(Event::Vm(self.vm, event));
    }

    /// Never waits, and is passed on even while the VM is being destroyed.
    pub fn used(&self, usage: VmUsage) {
        self.source.send_now(Event::VmUsed(self.vm, usage));
    }

    /// The last word, once the VM's domain, disk and address no longer exist.
    pub fn gone(self, cause: VmLoss) {
        self.source.send_now(Event::VmGone(self.vm, cause));
    }
}

/// A `VmCommand` that may still need something from the host's name service.
pub(crate) enum Request {
    Obtain(Box<VmOrder>, Option<Pid>),
    Shelve(Tier),
    Order(NodeOrder),
}

/// The relay's end of one VM.
pub(crate) struct VmHandle {
    pub(crate) requests: mpsc::Sender<Request>,
    pub(crate) destroy: oneshot::Sender<VmLoss>,
}

/// Both ends, and the task that turns requests into commands between them.
pub(crate) fn connect(vm: VmId, source: Source) -> (VmHandle, VmPort, impl Future<Output = ()>) {
    let (requests, mut queue) = mpsc::channel(ORDER_QUEUE);
    let (resolved, commands) = mpsc::channel(1);
    let (destroy, doomed) = oneshot::channel();
    let events = VmEvents { vm, source };
    let port = VmPort { commands, destroy: doomed, events: events.clone() };
    let forward = async move {
        while let Some(request) = queue.recv().await {
            if let Some(command) = resolve(request, &events).await {
                // A VM that takes no more commands is about to be reported gone.
                let _ = resolved.send(command).await;
            }
        }
    };
    (VmHandle { requests, destroy }, port, forward)
}

async fn resolve(request: Request, events: &VmEvents) -> Option<VmCommand> {
    match request {
        Request::Obtain(order, keeper) => {
            let name = order.owner.clone();
            match spawn_blocking(move || accounts::unprivileged(&name)).await.ok()? {
                Ok(owner) => return Some(VmCommand::Obtain { order, owner, keeper }),
                Err(error) => {
                    let cause = VmLoss::Failed(error.to_string());
                    events.source.send_now(Event::VmUnusable(events.vm, cause));
                }
            }
        }
        Request::Order(order) => return Some(VmCommand::Order(order)),
        Request::Shelve(tier) => return Some(VmCommand::Shelve(tier)),
    }
    None
}
