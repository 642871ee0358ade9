//! How the other tasks talk to the one that owns the state, which never waits for any of them.
//!
//! Every source has a few credits. An event takes one along, and hands it on to the message that
//! it causes, so the credit returns only when that message has left for the master. A source that
//! floods therefore stalls itself and nobody else, and what it says stays in order.

use std::net::IpAddr;
use std::sync::Arc;

use nix::sched::CpuSet;
use nix::unistd::Pid;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use topcluster_model::{AttemptId, VmId, VmUsage};
use topcluster_protocol::allocation::Allocation;
use topcluster_protocol::host::{HostToMaster, MasterToHost, VmLoss};
use topcluster_protocol::node::{AgentToWorker, InstalledApp, Keeper, NodeReport};

use crate::machines::VmEvent;

const CREDITS: usize = 4;
/// How many orders may wait for one keeper, install worker or guest.
pub(crate) const ORDER_QUEUE: usize = 64;

pub(crate) type Credit = Option<OwnedSemaphorePermit>;
pub(crate) type Inbox = mpsc::UnboundedReceiver<(Event, Credit)>;
pub(crate) type Outbox = mpsc::UnboundedSender<(HostToMaster, Credit)>;

/// Anyone can claim an attempt, so a keeper is known by its user as well.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct KeeperKey {
    pub(crate) attempt: AttemptId,
    pub(crate) user: String,
}

pub(crate) struct Arrival {
    pub(crate) key: KeeperKey,
    pub(crate) connection: u64,
    pub(crate) keeper: Keeper,
    pub(crate) allocation: Allocation,
    pub(crate) pid: Option<Pid>,
    pub(crate) cpus: Option<CpuSet>,
    /// Dropping this ends the connection.
    pub(crate) orders: mpsc::Sender<AgentToWorker>,
}

pub(crate) enum Event {
    LinkUp {
        address: IpAddr,
        outbox: Outbox,
    },
    Master(MasterToHost),
    /// From both the master and the scheduler, for most of the lease.
    CutOff,
    KeeperArrived(Box<Arrival>),
    KeeperSaid {
        key: KeeperKey,
        connection: u64,
        report: NodeReport,
    },
    KeeperHungUp {
        key: KeeperKey,
        connection: u64,
    },
    InstallerSaid {
        key: KeeperKey,
        worker: u64,
        report: NodeReport,
    },
    InstallerEnded {
        key: KeeperKey,
        worker: u64,
        result: NodeReport,
    },
    KeeperLeaving {
        key: KeeperKey,
        stopped: oneshot::Sender<()>,
    },
    Measured(topcluster_protocol::survey::Measurements),
    Inventory(Vec<InstalledApp>),
    Vm(VmId, VmEvent),
    VmUsed(VmId, VmUsage),
    VmUnusable(VmId, VmLoss),
    VmGone(VmId, VmLoss),
}

/// One source of events. Its clones share its credits.
#[derive(Clone)]
pub(crate) struct Source {
    inbox: mpsc::UnboundedSender<(Event, Credit)>,
    credits: Arc<Semaphore>,
}

impl Source {
    pub(crate) fn first() -> (Self, Inbox) {
        let (inbox, receiver) = mpsc::unbounded_channel();
        (Self { inbox, credits: Arc::new(Semaphore::new(CREDITS)) }, receiver)
    }

    pub(crate) fn another(&self) -> Self {
        Self { inbox: self.inbox.clone(), credits: Arc::new(Semaphore::new(CREDITS)) }
    }

    pub(crate) async fn send(&self, event: Event) {
        let credit = self.credits.clone().acquire_owned().await.ok();
        // The inbox closes only when the agent stops.
        let _ = self.inbox.send((event, credit));
    }

    /// For what a source says a bounded number of times, and must say even with the master stuck.
    pub(crate) fn send_now(&self, event: Event) {
        let _ = self.inbox.send((event, None));
    }
}

/// Whether a reply should be queued. Calls are repeated, so replies give way to other orders.
pub(crate) fn has_room_for_reply<T>(queue: &mpsc::Sender<T>) -> bool {
    queue.capacity() > ORDER_QUEUE / 2
}
