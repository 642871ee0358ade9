//! What the agent knows of its keepers and VMs, and how it tells the master.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::Discriminant;
use std::net::IpAddr;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{AbortHandle, JoinSet};
use topcluster_model::{AttemptId, InstallMethod, JobId, NodeId, SaveReport, Tier, VmId, VmLoss};
use topcluster_protocol::adoption::Answer;
use topcluster_protocol::host::{HostReport, HostToMaster, SeenKeeper, VmReport};
use topcluster_protocol::node::{Install, NodeOrder, NodeReport};
use topcluster_protocol::own_image::ImageTask;
use topcluster_protocol::site_image::ImagePlan;

use crate::events::{Arrival, Credit, EventSender, KeeperKey, KeeperOrders, Outbox};
use crate::machines::{Checkpoints, Offer, OwnImages, VmHandle, VmPort};
use crate::prefix::Prefix;

const MAX_REMEMBERED: usize = 1 << 14;

pub(super) type Drive = Box<dyn FnMut(VmId, VmPort) + Send>;

#[derive(Debug, thiserror::Error)]
#[error("attempt {attempt} was replaced by {}.{latest}", attempt.job)]
pub(super) struct StaleAttempt {
    attempt: AttemptId,
    latest: u32,
}

pub(super) struct KeeperState {
    pub(super) arrival: Arrival,
    /// While the keeper gives up its cores, these are the VMs in which the job has yet to end.
    pub(super) vacating: Vec<VmId>,
    /// Absent once the keeper has hung up.
    pub(super) orders: Option<KeeperOrders>,
    /// Set by the master's first order. Until then, nothing that the keeper says is passed on.
    pub(super) node: Option<NodeId>,
    pub(super) installer: Option<Installer>,
    pub(super) waiting_installs: VecDeque<Install>,
    pub(super) install_results: Vec<(InstallKey, NodeReport)>,
    pub(super) image_work: Vec<ImageWork>,
}

/// An order about the job's own image that has no result yet. Dropping it ends the work.
pub(super) struct ImageWork {
    pub(super) node: NodeId,
    pub(super) kind: Discriminant<ImageTask>,
    pub(super) task: AbortHandle,
}

impl Drop for ImageWork {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Identifies a repeated `Install`. After a failure the master may try another method.
pub(super) type InstallKey = (String, InstallMethod);

pub(super) struct Installer {
    pub(super) id: u64,
    pub(super) install: InstallKey,
    pub(super) orders: mpsc::Sender<NodeOrder>,
    pub(super) task: AbortHandle,
}

impl Drop for Installer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl KeeperState {
    pub(super) fn seen(&self, key: &KeeperKey) -> SeenKeeper {
        SeenKeeper { keeper: self.arrival.keeper.clone(), user: key.user.clone() }
    }

    pub(super) fn is_connected(&self) -> bool {
        self.orders.is_some()
    }

    pub(super) fn stop_installing(&mut self) {
        (self.installer, self.image_work) = (None, Vec::new());
        self.waiting_installs.clear();
    }

    pub(super) fn runs_installer(&self, worker: u64) -> bool {
        self.installer.as_ref().is_some_and(|installer| installer.id == worker)
    }
}

pub(super) struct Vm {
    /// Absent while the VM is being destroyed.
    pub(super) handle: Option<VmHandle>,
    /// The node and its keeper, from `Obtain` until the VM is in the pool again.
    pub(super) tenancy: Option<(NodeId, KeeperKey)>,
    /// Absent unless the VM is in the pool.
    pub(super) tier: Option<Tier>,
    /// Whether its guest may be running the job, and so listens for signals.
    pub(super) is_launched: bool,
}

impl Vm {
    pub(super) fn node(&self) -> Option<NodeId> {
        self.tenancy.as_ref().map(|(node, _)| *node)
    }
}

#[derive(Default)]
pub(super) struct SiteImages {
    pub(super) plans: watch::Sender<Option<Arc<ImagePlan>>>,
    pub(super) master: Option<IpAddr>,
    /// On this link. A master that sends none would not understand a stock.
    pub(super) has_had_plan: bool,
    /// The latest, without its stock.
    pub(super) offer: Offer,
}

pub(crate) struct State {
    /// The next hello, without its VMs and keepers.
    pub(super) hello: HostReport,
    pub(super) outbox: Option<Outbox>,
    /// Of the event at hand.
    pub(super) credit: Credit,
    pub(super) events: EventSender,
    pub(super) tasks: JoinSet<()>,
    pub(super) prefix: Option<Arc<Prefix>>,
    pub(super) drive: Option<Drive>,
    pub(super) own_images: Option<Arc<dyn OwnImages>>,
    pub(super) checkpoints: Option<Arc<dyn Checkpoints>>,
    pub(super) site_images: SiteImages,
    pub(super) saves: BTreeMap<VmId, SaveReport>,
    pub(super) keepers: BTreeMap<KeeperKey, KeeperState>,
    pub(super) keeper_list: watch::Sender<BTreeSet<KeeperKey>>,
    /// Keepers from before a restart that have not yet returned.
    pub(super) awaited: BTreeSet<KeeperKey>,
    /// Keepers that keep the scheduler waiting until their VMs have stopped.
    pub(super) leaving: Vec<(KeeperKey, oneshot::Sender<()>)>,
    pub(super) vms: BTreeMap<VmId, Vm>,
    pub(super) ended_vms: BTreeMap<VmId, VmLoss>,
    /// Learnt from the master only, since a keeper can claim any attempt.
    pub(super) latest_attempts: BTreeMap<JobId, u32>,
    /// The commands that wait for the master's answer, by their tickets.
    pub(super) adopting: BTreeMap<u64, oneshot::Sender<Answer>>,
    pub(super) tickets_given: u64,
    pub(super) workers_started: u64,
    pub(super) is_measuring: bool,
}

impl State {
    pub(crate) fn new(
        hello: HostReport,
        events: EventSender,
        prefix: Option<Arc<Prefix>>,
        keeper_list: watch::Sender<BTreeSet<KeeperKey>>,
    ) -> Self {
        let awaited = keeper_list.borrow().clone();
        Self {
            hello,
            outbox: None,
            credit: None,
            events,
            tasks: JoinSet::new(),
            prefix,
            drive: None,
            own_images: None,
            checkpoints: None,
            site_images: SiteImages::default(),
            saves: BTreeMap::new(),
            keepers: BTreeMap::new(),
            keeper_list,
            awaited,
            leaving: Vec::new(),
            vms: BTreeMap::new(),
            ended_vms: BTreeMap::new(),
            latest_attempts: BTreeMap::new(),
            adopting: BTreeMap::new(),
            tickets_given: 0,
            workers_started: 0,
            is_measuring: false,
        }
    }

    /// Records the attempt as the job's latest, unless the master has named a later one.
    pub(super) fn admit(&mut self, attempt: AttemptId) -> Result<(), StaleAttempt> {
        // An adopted job has one attempt, and its large id would never be the one to forget.
        if attempt.job.is_adopted() {
            return Ok(());
        }
        let latest = self.latest_attempts.entry(attempt.job).or_default();
        if attempt.number < *latest {
            return Err(StaleAttempt { attempt, latest: *latest });
        }
        *latest = attempt.number;
        forget_oldest(&mut self.latest_attempts);
        Ok(())
    }

    pub(super) fn say_hello(&mut self) {
        let vms = self.vms.iter().map(|(id, vm)| VmReport { vm: *id, tier: vm.tier }).collect();
        let keepers = self.keepers.iter().map(|(key, keeper)| keeper.seen(key)).collect();
        let own_images = self.own_images.as_ref().map(|it| it.cached()).unwrap_or_default();
        let saves = self.saves.values().cloned().collect();
        let hello = HostReport { vms, keepers, own_images, saves, ..self.hello.clone() };
        self.tell(HostToMaster::Hello(Box::new(hello)));
    }

    pub(super) fn report(&mut self, node: NodeId, report: NodeReport) {
        self.tell(HostToMaster::Report { node, report });
    }

    /// Without a link the message is dropped: the next hello makes the master ask again.
    pub(super) fn tell(&mut self, message: HostToMaster) {
        if let Some(outbox) = &self.outbox {
            let _ = outbox.send((message, self.credit.take()));
        }
    }
}

/// Ids grow with time, so the smallest is the oldest.
pub(super) fn forget_oldest<Id: Ord, T>(memory: &mut BTreeMap<Id, T>) {
    if memory.len() > MAX_REMEMBERED {
        memory.pop_first();
    }
}
