//! One physical host, as the scheduler lists it and as its agent describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::{JobId, NodeKind, RunMode, VmId};

use crate::{App, Health, InstalledApp, Name, Needs, Placement, Platform};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostId(pub u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub name: Name,
    /// Absent if it is in none of the queues that we may use.
    pub listing: Option<Listing>,
    /// Absent until its agent has connected once.
    pub facts: Option<HostFacts>,
    /// Under the site prefix.
    pub installed: Vec<InstalledApp>,
    pub health: Health,
    #[serde(skip)]
    pub connected: bool,
    #[serde(skip)]
    pub held_cores: u32,
    /// The jobs with a keeper here, and that keeper's position in its hold.
    #[serde(skip)]
    pub(crate) keepers: BTreeMap<JobId, u32>,
    #[serde(skip)]
    pub(crate) vms: BTreeSet<VmId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub cores: u32,
    pub memory_mib: u64,
    pub queues: Vec<Name>,
    /// The scheduler has powered it down, and powers it up for a job.
    pub asleep: bool,
    /// Why the scheduler starts nothing on it.
    pub closed: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Queue {
    pub name: Name,
    pub max_wall_time: Option<Duration>,
    pub default_memory_per_core_mib: Option<u64>,
    /// A job that asks for more is given more cores, and billed for them.
    pub max_memory_per_core_mib: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostFacts {
    pub address: Option<IpAddr>,
    pub os: Name,
    pub architecture: Name,
    pub microarchitecture: Name,
    /// Labels of applications that the admin installed.
    pub preinstalled: Vec<Name>,
    /// Whether it has a site prefix and a build account.
    pub installs: bool,
    pub accelerator: Option<Name>,
    pub images: Vec<Image>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub name: Name,
    pub os: Name,
    pub revision: Name,
    pub mode: RunMode,
    pub shared: bool,
    /// If there are any, only their members' jobs get the image.
    pub groups: Vec<Name>,
}

impl Image {
    pub(crate) fn is_open_to(&self, needs: &Needs) -> bool {
        self.groups.is_empty() || self.groups.iter().any(|group| needs.groups.contains(group))
    }
}

impl Host {
    pub(crate) fn new(name: Name) -> Self {
        Self {
            name,
            listing: None,
            facts: None,
            installed: Vec::new(),
            health: Health::default(),
            connected: false,
            held_cores: 0,
            keepers: BTreeMap::new(),
            vms: BTreeSet::new(),
        }
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.keepers.keys().copied()
    }

    /// Whether its agent will be there for a hold that the scheduler starts on it.
    pub(crate) fn is_available(&self) -> bool {
        self.connected || self.listing.as_ref().is_some_and(|listing| listing.asleep)
    }

    pub(crate) fn free_cores(&self) -> u32 {
        self.listing.as_ref().map_or(0, |listing| listing.cores.saturating_sub(self.held_cores))
    }

    pub(crate) fn has_hypervisor(&self) -> bool {
        self.facts.as_ref().is_some_and(|facts| facts.accelerator.is_some())
    }

    pub(crate) fn image(&self, name: &Name) -> Option<&Image> {
        self.facts.as_ref()?.images.iter().find(|image| image.name == *name)
    }
}

impl HostFacts {
    pub fn platform(&self, os: &Name) -> Platform {
        Platform { os: os.clone(), architecture: self.architecture.clone() }
    }

    /// Its own operating system and its images'.
    pub(crate) fn systems(&self) -> impl Iterator<Item = &Name> {
        std::iter::once(&self.os).chain(self.images.iter().map(|image| &image.os))
    }

    /// The applications that a job on the bare metal needs under the site prefix. What the admin
    /// installed comes with its own dependencies.
    pub fn to_install<'a>(&self, needs: &'a Needs) -> &'a [App] {
        match needs.application() {
            Some(app) if self.preinstalled.contains(&app.label) => &[],
            _ => &needs.stack,
        }
    }

    /// How this host would serve a node, and on which image; nothing if it cannot.
    pub(crate) fn place(&self, needs: &Needs) -> Option<(Placement, Option<&Image>)> {
        let installable = |app: &App| {
            self.installs && app.unprivileged_platforms.contains(&self.platform(&self.os))
        };
        let placement = if needs.node_kind == Some(NodeKind::Virtual) {
            Placement::VirtualDemanded
        } else if !needs.accepts_os(&self.os) {
            Placement::HostRunsOtherOs
        } else if !self.to_install(needs).iter().all(installable) {
            Placement::HostLacksApp
        } else {
            return Some((Placement::HostQualifies, None));
        };
        if needs.node_kind == Some(NodeKind::Physical) {
            return None;
        }
        let suits = |image: &&Image| {
            let platform = self.platform(&image.os);
            needs.accepts_os(&image.os)
                && image.is_open_to(needs)
                && needs.stack.iter().all(|app| app.platforms.contains(&platform))
        };
        // A job that names no system gets the host's own, as it would on bare metal.
        let image = self.images.iter().filter(suits).min_by_key(|image| image.os != self.os)?;
        Some((placement, Some(image)))
    }
}
