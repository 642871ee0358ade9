//! How the other tasks talk to the one that owns the state, which never waits for any of them.
//!
//! Every sender has a few credits. An event takes one along, and hands it on to the message that it
//! causes, so the credit returns only when that message has left for the master. A sender that
//! floods therefore stalls only itself, and its events stay in order.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use nix::sched::CpuSet;
use nix::unistd::Pid;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use topcluster_model::{
    AttemptId, Keeper, NodeId, SaveReport, Tier, VmId, VmLoss, VmSize, VmUsage,
};
use topcluster_protocol::adoption::{Answer, Request};
use topcluster_protocol::allocation::Allocation;
use topcluster_protocol::checkpoint::Pruning;
use topcluster_protocol::host::{HostToMaster, MasterToHost};
use topcluster_protocol::node::{AgentToWorker, InstalledApp, NodeReport};
use topcluster_protocol::own_image::ImageReport;

const CREDITS: usize = 4;
pub(crate) const ORDER_QUEUE: usize = 64;

pub(crate) type Credit = Option<OwnedSemaphorePermit>;
pub(crate) type Inbox = mpsc::UnboundedReceiver<(Event, Credit)>;
/// Dropping this ends the keeper's connection.
pub(crate) type KeeperOrders = mpsc::Sender<AgentToWorker>;
pub(crate) type Outbox = mpsc::UnboundedSender<(HostToMaster, Credit)>;

/// Anyone can claim an attempt, so a keeper is known by its user as well.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct KeeperKey {
    pub(crate) attempt: AttemptId,
    pub(crate) user: String,
}

/// What is known of a keeper when it connects.
pub(crate) struct Arrival {
    pub(crate) connection: u64,
    pub(crate) keeper: Keeper,
    pub(crate) allocation: Allocation,
    pub(crate) pid: Option<Pid>,
    pub(crate) cpus: Option<CpuSet>,
}

/// `CutOff` means that neither master nor scheduler has answered for most of the lease.
pub(crate) enum Event {
    LinkUp { address: IpAddr, outbox: Outbox },
    MasterAt(IpAddr),
    Master(MasterToHost),
    CutOff,
    KeeperArrived { key: KeeperKey, arrival: Box<Arrival>, orders: KeeperOrders },
    KeeperReport { key: KeeperKey, connection: u64, report: NodeReport },
    KeeperHungUp { key: KeeperKey, connection: u64 },
    InstallerReport { key: KeeperKey, worker: u64, report: NodeReport },
    InstallerEnded { key: KeeperKey, worker: u64, result: NodeReport },
    KeeperLeaving { key: KeeperKey, stopped: oneshot::Sender<()> },
    Adopt { user: String, request: Request, reply: oneshot::Sender<Answer> },
    Measured(topcluster_protocol::survey::Measurements),
    Inventory(Vec<InstalledApp>),
    Image { key: KeeperKey, node: NodeId, report: ImageReport },
    Pruned(Box<Pruning>),
    Vm(VmId, VmEvent),
    VmUsed(VmId, VmUsage),
    VmGone(VmId, VmLoss),
}

/// After `Relinked`, messages in flight to or from the guest may be lost.
#[derive(Debug, PartialEq)]
pub enum VmEvent {
    Ready { node: NodeId, address: Ipv4Addr, router: Option<u16>, is_clone: bool },
    Unfit { node: NodeId, tier: Tier, size: VmSize },
    Relinked,
    Console(Vec<u8>),
    Saved(Box<SaveReport>),
    Report { node: NodeId, report: NodeReport },
    Shelved { last_node: Option<NodeId>, tier: Tier, disk_mib: u64 },
}

/// Clones of a sender share its credits.
#[derive(Clone)]
pub(crate) struct EventSender {
    inbox: mpsc::UnboundedSender<(Event, Credit)>,
    credits: Arc<Semaphore>,
}

impl EventSender {
    pub(crate) fn first() -> (Self, Inbox) {
        let (inbox, receiver) = mpsc::unbounded_channel();
        (Self { inbox, credits: Arc::new(Semaphore::new(CREDITS)) }, receiver)
    }

    pub(crate) fn another(&self) -> Self {
        Self { inbox: self.inbox.clone(), credits: Arc::new(Semaphore::new(CREDITS)) }
    }

    pub(crate) async fn send(&self, event: Event) {
        let credit = self.credits.clone().acquire_owned().await.ok();
        let _ = self.inbox.send((event, credit));
    }

    /// Takes no credit. Use it for events of a bounded number that must not wait for the master.
    pub(crate) fn send_now(&self, event: Event) {
        let _ = self.inbox.send((event, None));
    }
}

/// Whether a reply should be queued. Calls are repeated, so replies give way to other orders.
pub(crate) fn has_room_for_reply<T>(queue: &mpsc::Sender<T>) -> bool {
    queue.capacity() > ORDER_QUEUE / 2
}
