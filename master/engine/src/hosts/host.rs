//! One physical host, as the scheduler lists it and as its agent describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_addl::Platform;
use topcluster_model::{
    HardwareOffer, Image, ImageKey, JobId, Name, NodeKind, SchedulerHost, VmId,
};

use crate::cache::Requests;
use crate::{AllocationId, App, Needs, Placement, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub name: Name,
    /// Absent if the host is in none of the queues that we may use.
    pub listing: Option<SchedulerHost>,
    /// Absent until its agent has connected once.
    pub facts: Option<HostFacts>,
    /// The applications under the site prefix.
    pub installed: Vec<InstalledApp>,
    /// Users' own images in its cache.
    #[serde(default)]
    pub own_images: Vec<CachedImage>,
    pub health: Health,
    #[serde(skip)]
    pub connected: bool,
    #[serde(skip)]
    pub allocated_cores: u32,
    /// The allocations with a keeper here, and each keeper's position.
    #[serde(skip)]
    pub(crate) keepers: BTreeMap<AllocationId, u32>,
    #[serde(skip)]
    pub(crate) vms: BTreeSet<VmId>,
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
    /// Replaced images on which resumable jobs still rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_images: Vec<Image>,
    #[serde(default)]
    pub hardware: HardwareOffer,
    /// Its VMs can be reached only by the other VMs of their job.
    #[serde(default)]
    pub lacks_bridge: bool,
    /// Where other hosts can copy its cached images.
    #[serde(default)]
    pub image_port: Option<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CachedImage {
    pub key: ImageKey,
    pub size_mib: u64,
    pub last_used: Time,
    /// How long it took to get, if that was seen.
    pub(crate) cost: Option<Duration>,
    pub(crate) requests: Requests,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstalledApp {
    pub digest: Name,
    pub size_mib: u64,
    pub last_used: Time,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Health {
    /// The admin's reason for draining the host.
    pub drained: Option<String>,
    #[serde(skip)]
    pub set_aside: Vec<SetAside>,
    /// The jobs that failed on an image, or on the bare metal, since one last started there.
    #[serde(skip)]
    pub(crate) failures: Vec<(Option<Name>, JobId)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetAside {
    /// Absent for the bare metal.
    pub image: Option<Name>,
    /// The cause of the last failure.
    pub reason: String,
}

impl Health {
    pub(crate) fn serves(&self, image: Option<&Image>) -> bool {
        let image = image.map(|image| &image.name);
        self.drained.is_none() && self.set_aside.iter().all(|it| it.image.as_ref() != image)
    }
}

impl Host {
    pub(crate) fn new(name: Name) -> Self {
        Self {
            name,
            listing: None,
            facts: None,
            installed: Vec::new(),
            own_images: Vec::new(),
            health: Health::default(),
            connected: false,
            allocated_cores: 0,
            keepers: BTreeMap::new(),
            vms: BTreeSet::new(),
        }
    }

    pub fn allocations(&self) -> impl Iterator<Item = AllocationId> {
        self.keepers.keys().copied()
    }

    /// Whether its agent will be there for a placeholder that the scheduler starts on it.
    pub(crate) fn is_available(&self) -> bool {
        self.connected || self.listing.as_ref().is_some_and(|listing| listing.asleep)
    }

    pub(crate) fn free_cores(&self) -> u32 {
        self.listing
            .as_ref()
            .map_or(0, |listing| listing.cores.saturating_sub(self.allocated_cores))
    }

    pub fn runs_resumable_jobs(&self) -> bool {
        self.connected && self.facts.as_ref().is_some_and(|facts| !facts.hardware.cpu.is_empty())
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
    pub fn to_install<'a>(&self, needs: &'a Needs) -> Vec<&'a App> {
        let lacks = |app: &&App| !self.preinstalled.contains(&app.label);
        match needs.stack.iter().all(|app| lacks(&app)) {
            true => needs.stack.iter().collect(),
            false => needs.with_requirements(needs.applications().filter(lacks)),
        }
    }

    /// How this host would serve a node, and on which image, if it can.
    pub(crate) fn place(&self, needs: &Needs) -> Option<(Placement, Option<&Image>)> {
        let installable = |app: &App| {
            self.installs && app.unprivileged_platforms.contains(&self.platform(&self.os))
        };
        let placement = if needs.node_kind == Some(NodeKind::Virtual) {
            Placement::VirtualDemanded
        } else if !needs.accepts_os(&self.os) {
            Placement::HostRunsOtherOs
        } else if !self.to_install(needs).into_iter().all(installable) {
            Placement::HostLacksApp
        } else {
            return Some((Placement::HostQualifies, None));
        };
        Some((placement, Some(self.image_for(needs)?)))
    }

    pub(crate) fn image_for(&self, needs: &Needs) -> Option<&Image> {
        if needs.node_kind == Some(NodeKind::Physical)
            || needs.takes_connections && self.lacks_bridge
        {
            return None;
        }
        if let Some(baseline) = &needs.baseline {
            let mut all = self.images.iter().chain(&self.kept_images);
            return all
                .find(|image| image.base() == baseline.image)
                .filter(|_| self.hardware.has(&baseline.hardware));
        }
        let suits = |image: &&Image| {
            let platform = self.platform(&image.os);
            needs.accepts_os(&image.os)
                && needs.may_use(image)
                && (needs.image.is_none() || image.lends_kernel)
                && needs.stack.iter().all(|app| app.platforms.contains(&platform))
        };
        // A job that names no system gets the host's own, as it would on bare metal.
        self.images.iter().filter(suits).min_by_key(|image| image.os != self.os)
    }
}
