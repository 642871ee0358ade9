//! A host as its agent sees it, with its keepers, VMs and nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_control::LinkId;
use topcluster_engine::{
    AllocationId, Demand, HostFacts, HostId, HostOrder, InstallOrder, Place, Time, VmKind,
};
use topcluster_model::service::Assignment;
use topcluster_model::{
    BaseImage, ImageKey, JobId, Name, NodeId, SaveCause, SaveId, SaveReport, Tier, VmId,
};
use topcluster_protocol::host::{Accelerator, HostReport, MasterToHost, SeenKeeper, VmReport};
use topcluster_protocol::node::{Call, InstalledApp, NodeReport};
use topcluster_protocol::own_image::ImageCache;
use topcluster_protocol::site_image::{ImagePlan, Stock};

/// Hosts' addresses count up from this one.
pub(crate) const FIRST_ADDRESS: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();

pub struct Host {
    pub facts: HostFacts,
    pub cores: u32,
    pub memory_mib: u64,
    /// What a VM's overlay takes besides its applications.
    pub overlay_mib: u64,
    /// Whether the builds that it makes reach the master.
    pub stores_builds: bool,
    pub link: Option<LinkId>,
    /// When the latest order and the latest report arrive, which no later one may overtake.
    pub(crate) last_order: Time,
    pub(crate) last_report: Time,
    pub keepers: FxHashMap<AllocationId, Keeper>,
    pub guests: BTreeMap<VmId, Guest>,
    /// The images, with their revisions, that it has booted and so can clone.
    pub(crate) clean_states: BTreeSet<(Name, Name)>,
    /// A pooled VM cannot grow beyond this, as if its board were too small.
    pub most_pooled_cores: u32,
    /// Sizes by digest.
    pub apps: BTreeMap<Name, u64>,
    /// Users' own images, with their sizes.
    pub own_images: BTreeMap<ImageKey, u64>,
    /// Without it, the host offers `facts.images` whatever the master says.
    pub image_disk: Option<ImageDisk>,
    pub nodes: FxHashMap<NodeId, Node>,
    pub(crate) saves: BTreeMap<VmId, SaveReport>,
}

/// A host's revisions of the site's images.
#[derive(Default)]
pub struct ImageDisk {
    pub stock: Stock,
    pub plan: Option<ImagePlan>,
    pub unbootable: Vec<BaseImage>,
    pub is_full: bool,
    /// What others copy from it does not have its digest.
    pub is_damaged: bool,
}

pub struct Keeper {
    /// What it has told the agent.
    pub told: topcluster_model::Keeper,
    pub user: Name,
    /// The mark of the placeholder that started it.
    pub mark: AllocationId,
    /// A repeated order does not create these again.
    pub(crate) lost_vms: Vec<VmId>,
}

pub struct Guest {
    pub kind: VmKind,
    pub node: Option<NodeId>,
    pub tier: Option<Tier>,
    pub(crate) is_clone: bool,
    pub apps: BTreeMap<Name, u64>,
}

#[derive(Default)]
pub struct Node {
    pub vm: Option<VmId>,
    pub work: Option<Work>,
    /// Tells the present work and call from earlier ones.
    pub(crate) serial: u64,
    pub(crate) will_fail: bool,
    pub(crate) is_stalled: bool,
    pub(crate) has_finished: bool,
    /// It is there from the launch until the node has finished.
    pub payload: Option<Payload>,
    /// What a repeated launch is answered with.
    pub(crate) latest: Option<Box<NodeReport>>,
    /// The call that has no reply yet.
    pub(crate) call: Option<Box<Call>>,
    pub assignment: Option<Box<Assignment>>,
    /// When its work is done.
    pub(crate) due: Time,
    pub(crate) saving: Option<Box<Saving>>,
}

#[derive(Default)]
pub(crate) struct Saving {
    pub(crate) round: u32,
    pub(crate) has_plan: bool,
    pub(crate) due: Option<Time>,
    pub(crate) alarm: Option<SaveCause>,
    pub(crate) report: Option<Box<SaveReport>>,
    /// While the node stands still: how long its payload has yet to run, and the save that has its state.
    pub(crate) left: Option<Duration>,
    pub(crate) from: Option<SaveId>,
}

/// One VM's part of a save.
#[derive(Clone)]
pub struct Stored {
    pub(crate) left: Option<Duration>,
    pub(crate) latest: Option<Box<NodeReport>>,
    /// How often a VM has run on from this state.
    pub runs: u32,
}

/// What the driver tells a node of its job.
#[derive(Clone, Debug)]
pub struct Payload {
    pub job: JobId,
    pub demand: Arc<Demand>,
    /// Whether any of the job's nodes is a VM. Only rank 0 is told.
    pub has_vms: bool,
    pub(crate) has_barrier: bool,
    pub(crate) has_siblings: bool,
    pub(crate) awaits_inner_job: bool,
    pub(crate) is_service: bool,
}

/// Whatever takes time on a host.
#[derive(Clone, Debug)]
pub enum Work {
    /// From a placeholder's start to the arrival of its keepers.
    Dispatch,
    /// Of a user's own image.
    Convert(ImageKey),
    Copy(ImageKey),
    Boot,
    Clone,
    Resume(Tier),
    /// Of a resumable job's VM, to and from its checkpoint.
    Save,
    Load(SaveId),
    /// It has the application's size.
    Install(Box<InstallOrder>, u64),
    Join,
    Start,
    Run(Payload),
    /// The pause before a service's node reports.
    Observe,
    Shelve(Tier),
    /// From a keeper's dismissal to its exit.
    Release,
}

/// What the driver sends to a host.
pub enum Order {
    /// `Install` and `Launch` have a payload.
    Host(HostOrder, Option<Payload>),
    /// An `Obtain` from this save.
    Load(HostOrder, SaveId),
    /// The reply to a call for the next member.
    Next(Place, u64, Payload),
    Message(Box<MasterToHost>),
}

impl Keeper {
    pub(crate) fn seen(&self) -> SeenKeeper {
        SeenKeeper { keeper: self.told.clone(), user: String::from(&*self.user) }
    }
}

impl Host {
    pub fn new(facts: HostFacts, cores: u32, memory_mib: u64) -> Self {
        Self {
            facts,
            cores,
            memory_mib,
            overlay_mib: 0,
            stores_builds: true,
            link: None,
            last_order: Time::default(),
            last_report: Time::default(),
            keepers: FxHashMap::default(),
            guests: BTreeMap::new(),
            clean_states: BTreeSet::new(),
            most_pooled_cores: u32::MAX,
            apps: BTreeMap::new(),
            own_images: BTreeMap::new(),
            image_disk: None,
            nodes: FxHashMap::default(),
            saves: BTreeMap::new(),
        }
    }

    /// Whether the keeper is here, and the VM is bound to the node.
    #[inline]
    pub fn has(&self, Place { node, vm, .. }: Place) -> bool {
        let is_bound = |vm| self.guests.get(&vm).is_some_and(|guest| guest.node == Some(node));
        self.keepers.contains_key(&node.attempt) && vm.is_none_or(is_bound)
    }

    pub fn disk_mib(&self, guest: &Guest) -> u64 {
        let state_mib = match guest.tier {
            Some(Tier::Saved) => guest.kind.saved_mib(&self.facts.images),
            _ => 0,
        };
        self.overlay_mib + state_mib + guest.apps.values().sum::<u64>()
    }

    pub(crate) fn apps_in(&mut self, vm: Option<VmId>) -> &mut BTreeMap<Name, u64> {
        vm.and_then(|vm| self.guests.get_mut(&vm)).map_or(&mut self.apps, |guest| &mut guest.apps)
    }

    pub(crate) fn hello(&self, id: HostId) -> HostReport {
        let (facts, guests) = (&self.facts, self.guests.iter());
        let app = |(digest, size_mib): (&Name, &u64)| InstalledApp {
            digest: digest.to_string(),
            size_mib: *size_mib,
        };
        HostReport {
            protocol: topcluster_protocol::VERSION,
            name: format!("host{}", id.0),
            address: Ipv4Addr::from_bits(FIRST_ADDRESS + id.0).into(),
            os: facts.os.to_string(),
            architecture: facts.architecture.to_string(),
            microarchitecture: facts.microarchitecture.to_string(),
            preinstalled: facts.preinstalled.iter().map(ToString::to_string).collect(),
            installed: facts.installs.then(|| self.apps.iter().map(app).collect()),
            accelerator: facts.accelerator.as_ref().map(|_| Accelerator::Kvm),
            images: facts.images.clone(),
            kept_images: facts.kept_images.clone(),
            hardware: facts.hardware.clone(),
            saves: self.saves.values().cloned().collect(),
            lacks_bridge: facts.lacks_bridge,
            own_images: ImageCache {
                images: Vec::from_iter(self.own_images.clone()),
                port: facts.image_port,
            },
            stock: self.image_disk.as_ref().map(|disk| disk.stock.clone()),
            vms: guests.map(|(vm, guest)| VmReport { vm: *vm, tier: guest.tier }).collect(),
            keepers: self.keepers.values().map(Keeper::seen).collect(),
        }
    }
}
