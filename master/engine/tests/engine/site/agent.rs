//! A host as the protocol describes it: orders may be repeated, VMs stop when their keeper leaves,
//! and the link keeps its order but loses what is in flight when it breaks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use topcluster_engine::{
    Action, Demand, Event, HostArrival, HostFacts, HostId, InstallMethod, InstallOrder, Keeper,
    Name, Place, Time, VmKind, VmLoss,
};
use topcluster_model::{AttemptId, Exit, JobId, NodeId, Tier, VmId};

/// What a VM's overlay takes besides its applications.
const OVERLAY_MIB: u64 = 10;

pub(crate) type Demands = BTreeMap<JobId, Demand>;
/// Sizes by digest.
type Apps = BTreeMap<Name, u64>;

pub(crate) struct Agent {
    pub(crate) id: HostId,
    pub(crate) facts: HostFacts,
    pub(crate) cores: u32,
    pub(crate) memory_mib: u64,
    pub(crate) linked: bool,
    /// From the scheduler too.
    pub(crate) isolated: bool,
    pub(crate) stores_builds: bool,
    pub(crate) inbox: VecDeque<Action>,
    pub(crate) outbox: VecDeque<Event>,
    pub(crate) keepers: BTreeMap<AttemptId, Keeper>,
    /// When the keepers that nobody could reach end by themselves.
    pub(crate) leases: Vec<(Time, AttemptId)>,
    pub(crate) guests: BTreeMap<VmId, Guest>,
    /// A repeated order does not create these again.
    ended_vms: BTreeSet<VmId>,
    pub(crate) apps: Apps,
    pub(crate) tasks: BTreeMap<NodeId, Task>,
    pub(crate) runners: BTreeMap<NodeId, Runner>,
}

pub(crate) struct Guest {
    pub(crate) kind: VmKind,
    pub(crate) node: Option<NodeId>,
    pub(crate) tier: Option<Tier>,
    pub(crate) apps: Apps,
    tenants: BTreeSet<Name>,
    joined: bool,
}

/// Work that takes time, and may fail.
#[derive(Clone, Debug)]
pub(crate) enum Task {
    Boot(VmId),
    Resume(VmId),
    Install(Option<VmId>, InstallOrder, u64),
    Join(VmId),
    Start { awaits_inner_job: bool },
    Run,
}

/// With the last thing that it has reported.
pub(crate) struct Runner(Option<Event>);

impl Guest {
    pub(crate) fn disk_mib(&self) -> u64 {
        let state_mib = if self.tier == Some(Tier::Saved) { self.kind.memory_mib } else { 0 };
        OVERLAY_MIB + state_mib + self.apps.values().sum::<u64>()
    }
}

impl Agent {
    pub(crate) fn new(facts: HostFacts, cores: u32) -> Self {
        Self {
            id: HostId(0),
            facts,
            cores,
            memory_mib: 4000 * u64::from(cores),
            linked: false,
            isolated: false,
            stores_builds: true,
            inbox: VecDeque::new(),
            outbox: VecDeque::new(),
            keepers: BTreeMap::new(),
            leases: Vec::new(),
            guests: BTreeMap::new(),
            ended_vms: BTreeSet::new(),
            apps: Apps::new(),
            tasks: BTreeMap::new(),
            runners: BTreeMap::new(),
        }
    }

    pub(crate) fn report(&mut self, event: Event) {
        if self.linked {
            self.outbox.push_back(event);
        }
    }

    pub(crate) fn hello(&self) -> Event {
        Event::HostConnected(Box::new(HostArrival {
            host: self.id,
            facts: self.facts.clone(),
            installed: self.apps.clone().into_iter().collect(),
            vms: self.guests.iter().map(|(id, guest)| (*id, guest.tier)).collect(),
            keepers: self.keepers.values().copied().collect(),
        }))
    }

    pub(super) fn unlink(&mut self) {
        self.linked = false;
        self.inbox.clear();
        self.outbox.clear();
    }

    pub(crate) fn end_keeper(&mut self, attempt: AttemptId) {
        let serves = |guest: &Guest| guest.node.is_some_and(|node| node.attempt == attempt);
        while let Some((vm, _)) = self.guests.iter().find(|(_, guest)| serves(guest)) {
            self.destroy(*vm, VmLoss::KeeperLeft);
        }
        self.keepers.remove(&attempt);
        self.tasks.retain(|node, _| node.attempt != attempt);
        self.runners.retain(|node, _| node.attempt != attempt);
        self.report(Event::KeeperLeft { host: self.id, attempt });
    }

    pub(crate) fn crash(&mut self, vm: VmId) {
        self.destroy(vm, VmLoss::Other("it crashed".into()));
    }

    fn destroy(&mut self, vm: VmId, cause: VmLoss) {
        if let Some(node) = self.guests.remove(&vm).and_then(|guest| guest.node) {
            self.tasks.remove(&node);
            self.runners.remove(&node);
        }
        self.ended_vms.insert(vm);
        self.report(Event::VmGone { vm, cause });
    }

    pub(super) fn obey(&mut self, order: Action, demands: &Demands) {
        match order {
            Action::Obtain { node, vm, create, .. } => self.obtain(node, vm, create, demands),
            Action::Shelve { vm, tier, .. } => self.shelve(vm, tier),
            Action::Destroy { vm, .. } => self.destroy(vm, VmLoss::Other("as ordered".into())),
            Action::Dismiss { attempt, .. } => self.end_keeper(attempt),
            Action::Install { place, order } if self.has(place) => {
                self.install(place, order, demands);
            }
            Action::Join(place @ Place { node, vm: Some(vm), .. }) if self.has(place) => {
                self.tasks.insert(node, Task::Join(vm));
            }
            Action::Launch(place) if self.has(place) => self.launch(place, demands),
            Action::Finish(place @ Place { node, .. }) if self.has(place) => {
                self.tasks.remove(&node);
                self.runners.remove(&node);
                self.report(Event::Finished { node });
            }
            _ => {}
        }
    }

    fn has(&self, place: Place) -> bool {
        let is_bound =
            |vm| self.guests.get(&vm).is_some_and(|guest| guest.node == Some(place.node));
        self.keepers.contains_key(&place.node.attempt) && place.vm.is_none_or(is_bound)
    }

    fn obtain(&mut self, node: NodeId, vm: VmId, create: Option<VmKind>, demands: &Demands) {
        if !self.keepers.contains_key(&node.attempt) {
            return self.destroy(vm, VmLoss::KeeperLeft);
        }
        match (self.guests.get_mut(&vm), create) {
            (Some(guest), _) if guest.node.is_some() => {
                assert_eq!(guest.node, Some(node), "a VM was given to two nodes");
                if !self.tasks.contains_key(&node) {
                    self.report(Event::VmReady { vm, address: None });
                }
            }
            (Some(guest), _) => {
                let shared = self
                    .facts
                    .images
                    .iter()
                    .any(|image| image.name == guest.kind.image && image.shared);
                let owner = &demands[&node.attempt.job].owner;
                assert!(
                    shared || guest.tenants.iter().all(|tenant| tenant == owner),
                    "{owner} got a used VM"
                );
                (guest.node, guest.tier) = (Some(node), None);
                self.tasks.insert(node, Task::Resume(vm));
            }
            (None, Some(kind)) if !self.ended_vms.contains(&vm) => {
                let (apps, tenants) = Default::default();
                self.guests.insert(
                    vm,
                    Guest { kind, node: Some(node), tier: None, apps, tenants, joined: false },
                );
                self.tasks.insert(node, Task::Boot(vm));
            }
            (None, _) => self.crash(vm),
        }
    }

    fn shelve(&mut self, vm: VmId, tier: Tier) {
        let Some(guest) = self.guests.get_mut(&vm) else { return self.crash(vm) };
        let is_busy = |node| self.runners.contains_key(&node) || self.tasks.contains_key(&node);
        assert!(!guest.node.is_some_and(is_busy), "a VM was pooled in the middle of a job");
        (guest.node, guest.tier, guest.joined) = (None, guest.tier.max(Some(tier)), false);
        let disk_mib = guest.disk_mib();
        self.report(Event::VmShelved { vm, disk_mib });
    }

    fn apps_in(&mut self, vm: Option<VmId>) -> &mut Apps {
        vm.map_or(&mut self.apps, |vm| &mut self.guests.get_mut(&vm).unwrap().apps)
    }

    fn install(&mut self, place: Place, order: InstallOrder, demands: &Demands) {
        if let (Some(vm), InstallMethod::BuildAndKeep) = (place.vm, order.method) {
            assert!(self.guests[&vm].tenants.is_empty(), "a build was kept from a used VM");
        }
        let mut running = self.runners.keys().filter(|node| {
            place.vm.is_none() && self.guests.values().all(|guest| guest.node != Some(**node))
        });
        let loses_an_app = |node: &NodeId| {
            let stack = self.facts.to_install(&demands[&node.attempt.job].needs);
            stack.iter().any(|app| order.evict.contains(&app.digest))
        };
        assert!(!running.any(loses_an_app), "an application was evicted under a running job");
        let size_mib = demands[&place.node.attempt.job].needs.stack[order.index].size_mib;
        let apps = self.apps_in(place.vm);
        apps.retain(|digest, _| !order.evict.contains(digest));
        if apps.contains_key(&order.build.digest) {
            self.report_installed(place.node, &order, size_mib);
        } else {
            self.tasks.insert(place.node, Task::Install(place.vm, order, size_mib));
        }
    }

    fn report_installed(&mut self, node: NodeId, order: &InstallOrder, size_mib: u64) {
        let build_kept = self.stores_builds && order.method == InstallMethod::BuildAndKeep;
        self.report(Event::Installed {
            node,
            digest: order.build.digest.clone(),
            size_mib,
            build_kept,
        });
    }

    fn launch(&mut self, place: Place, demands: &Demands) {
        if let Some(Runner(latest)) = self.runners.get(&place.node) {
            return latest.clone().into_iter().for_each(|event| self.report(event));
        }
        let demand = &demands[&place.node.attempt.job];
        let (os, stack, awaits_inner_job) = match place.vm.and_then(|vm| self.guests.get_mut(&vm)) {
            Some(guest) => {
                guest.tenants.insert(demand.owner.clone());
                (guest.kind.os.clone(), &demand.needs.stack[..], guest.joined)
            }
            None => (self.facts.os.clone(), self.facts.to_install(&demand.needs), false),
        };
        assert!(demand.needs.os.as_ref().is_none_or(|wanted| *wanted == os), "launched on {os}");
        for app in stack {
            assert!(
                self.apps_in(place.vm).contains_key(&app.digest),
                "launched without {}",
                app.label
            );
        }
        self.runners.insert(place.node, Runner(None));
        if place.node.rank == 0 {
            self.tasks.insert(place.node, Task::Start { awaits_inner_job });
        }
    }

    pub(super) fn complete(&mut self, node: NodeId) {
        match self.tasks.remove(&node).unwrap() {
            Task::Boot(vm) | Task::Resume(vm) => self.report(Event::VmReady { vm, address: None }),
            Task::Install(vm, order, size_mib) => {
                self.apps_in(vm).insert(order.build.digest.clone(), size_mib);
                self.report_installed(node, &order, size_mib);
            }
            Task::Join(vm) => {
                self.guests.get_mut(&vm).unwrap().joined = true;
                self.report(Event::Joined { node });
            }
            Task::Start { .. } => {
                self.tasks.insert(node, Task::Run);
                self.runner_reports(node, Event::Started { attempt: node.attempt });
            }
            Task::Run => self.exit(node, Exit::Code(0)),
        }
    }

    pub(crate) fn exit(&mut self, node: NodeId, exit: Exit) {
        self.tasks.remove(&node);
        self.runner_reports(node, Event::Exited { attempt: node.attempt, exit });
    }

    pub(crate) fn fail(&mut self, node: NodeId, site_fault: bool) {
        let failure = Event::NodeFailed { node, reason: "it broke".into(), site_fault };
        match self.tasks.remove(&node).unwrap() {
            Task::Boot(vm) | Task::Resume(vm) => self.crash(vm),
            Task::Install(..) | Task::Join(_) => self.report(failure),
            Task::Start { .. } | Task::Run => self.runner_reports(node, failure),
        }
    }

    fn runner_reports(&mut self, node: NodeId, event: Event) {
        self.runners.insert(node, Runner(Some(event.clone())));
        self.report(event);
    }
}
