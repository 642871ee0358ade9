//! The agent's state, which one task owns and changes without ever waiting.
//!
//! ```text
//!  a keeper:  arrives --> keeping --hangs up--> leaving --its last VM is gone--> KeeperLeft
//!
//!  a VM:      Obtain --> bound --Shelved--> pooled --Obtain--> bound ...
//!                          \-------------------\--Destroy, keeper hangs up--> dying --> VmGone
//! ```

mod errands;
mod keeping;
mod signals;
mod vms;

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use topcluster_model::{AttemptId, JobId, NodeId, VmId};
use topcluster_protocol::host::{HostReport, HostToMaster, MasterToHost, VmLoss};
use topcluster_protocol::node::{NodeOrder, NodeReport};

use crate::events::{Credit, Event, KeeperKey, Outbox, Source};
use crate::machines::{Offer, VmPort};
use crate::prefix::Prefix;

/// How many jobs' attempts, and how many ended VMs, are remembered.
const MEMORY: usize = 1 << 14;

type Drive = Box<dyn FnMut(VmId, VmPort) + Send>;

pub(crate) struct State {
    /// All of a hello but its VMs and keepers.
    facts: HostReport,
    outbox: Option<Outbox>,
    /// Of the event at hand.
    credit: Credit,
    events: Source,
    tasks: JoinSet<()>,
    prefix: Option<Prefix>,
    drive: Option<Drive>,
    keepers: BTreeMap<KeeperKey, keeping::Keeping>,
    roster: watch::Sender<BTreeSet<KeeperKey>>,
    /// Keepers from before a restart that have not yet returned.
    awaited: BTreeSet<KeeperKey>,
    /// Keepers that keep the scheduler waiting until their VMs have stopped.
    leaving: Vec<(KeeperKey, oneshot::Sender<()>)>,
    vms: BTreeMap<VmId, vms::Vm>,
    ended_vms: BTreeMap<VmId, VmLoss>,
    /// Learnt from the master only, since a keeper can claim any attempt.
    latest_attempts: BTreeMap<JobId, u32>,
    workers_started: u64,
    is_measuring: bool,
}

impl State {
    pub(crate) fn new(
        facts: HostReport,
        events: Source,
        prefix: Option<Prefix>,
        roster: watch::Sender<BTreeSet<KeeperKey>>,
    ) -> Self {
        let awaited = roster.borrow().clone();
        Self {
            facts,
            outbox: None,
            credit: None,
            events,
            tasks: JoinSet::new(),
            prefix,
            drive: None,
            keepers: BTreeMap::new(),
            roster,
            awaited,
            leaving: Vec::new(),
            vms: BTreeMap::new(),
            ended_vms: BTreeMap::new(),
            latest_attempts: BTreeMap::new(),
            workers_started: 0,
            is_measuring: false,
        }
    }

    pub(crate) fn handle(&mut self, (event, credit): (Event, Credit)) {
        self.credit = credit;
        match event {
            Event::LinkUp { address, outbox } => {
                self.facts.address = address;
                self.outbox = Some(outbox);
                self.say_hello();
            }
            Event::Master(message) => self.obey(message),
            Event::CutOff => self.stop_all_jobs(),
            Event::KeeperArrived(arrival) => self.keeper_arrived(*arrival),
            Event::KeeperSaid { key, connection, report } => {
                self.keeper_said(&key, connection, report);
            }
            Event::KeeperHungUp { key, connection } => self.keeper_hung_up(&key, connection),
            Event::KeeperLeaving { key, stopped } => self.keeper_leaving(key, stopped),
            Event::InstallerSaid { key, worker, report } => {
                self.installer_said(&key, worker, report);
            }
            Event::InstallerEnded { key, worker, result } => {
                self.installer_ended(&key, worker, result);
            }
            Event::Measured(measurements) => {
                self.is_measuring = false;
                self.tell(HostToMaster::Measured(measurements));
            }
            Event::Inventory(installed) => self.facts.installed = Some(installed),
            Event::Vm(vm, event) => self.vm_said(vm, event),
            Event::VmUsed(vm, usage) => self.tell(HostToMaster::VmUsed { vm, usage }),
            Event::VmUnusable(vm, cause) => self.destroy(vm, cause),
            Event::VmGone(vm, cause) => self.vm_gone(vm, cause),
        }
        self.credit = None;
        while self.tasks.try_join_next().is_some() {}
    }

    pub(crate) fn offer(&mut self, Offer { accelerator, images }: Offer) {
        self.facts.accelerator = accelerator;
        self.facts.images = images;
        self.say_hello();
    }

    fn obey(&mut self, message: MasterToHost) {
        match message {
            MasterToHost::About(_)
            | MasterToHost::Lease(_)
            | MasterToHost::Pong
            | MasterToHost::Refused { .. } => {}
            MasterToHost::Obtain(order) => self.obtain(order),
            MasterToHost::Shelve { vm, tier } => self.shelve(vm, tier),
            MasterToHost::Destroy { vm } => self.destroy(vm, VmLoss::Ordered),
            MasterToHost::Order { node, vm, owner, order } => self.route(node, vm, owner, order),
            MasterToHost::Dismiss { attempt, user, exit } => {
                self.dismiss(KeeperKey { attempt, user }, exit);
            }
            MasterToHost::Measure(order) => {
                if !std::mem::replace(&mut self.is_measuring, true) {
                    self.tasks.spawn(crate::measure::report(order, self.events.clone()));
                }
            }
        }
    }

    fn route(&mut self, node: NodeId, vm: Option<VmId>, owner: String, order: NodeOrder) {
        // An old attempt may still be wound up, which takes these two.
        let winds_up = matches!(order, NodeOrder::Finish | NodeOrder::Reply { .. });
        match (self.admit(node.attempt), vm) {
            (Err(reason), _) if !winds_up => {
                self.report(node, NodeReport::Failed { reason, site_fault: true });
            }
            (_, Some(vm)) => self.order_guest(node, vm, order),
            (_, None) => {
                self.order_host(&KeeperKey { attempt: node.attempt, user: owner }, node, order);
            }
        }
    }

    /// Notes that the master has named this attempt, unless it has named a later one.
    fn admit(&mut self, attempt: AttemptId) -> Result<(), String> {
        let latest = self.latest_attempts.entry(attempt.job).or_default();
        if attempt.number < *latest {
            return Err(format!("attempt {attempt} was replaced by {}.{latest}", attempt.job));
        }
        *latest = attempt.number;
        forget_oldest(&mut self.latest_attempts);
        Ok(())
    }

    fn say_hello(&mut self) {
        let (vms, keepers) = (self.vm_reports(), self.seen_keepers());
        self.tell(HostToMaster::Hello(Box::new(HostReport { vms, keepers, ..self.facts.clone() })));
    }

    fn report(&mut self, node: NodeId, report: NodeReport) {
        self.tell(HostToMaster::Report { node, report });
    }

    /// Without a link the message is dropped: the next hello makes the master ask again.
    fn tell(&mut self, message: HostToMaster) {
        if let Some(outbox) = &self.outbox {
            let _ = outbox.send((message, self.credit.take()));
        }
    }
}

/// Ids grow with time, so the smallest is the oldest.
fn forget_oldest<Id: Ord, T>(memory: &mut BTreeMap<Id, T>) {
    if memory.len() > MEMORY {
        memory.pop_first();
    }
}
