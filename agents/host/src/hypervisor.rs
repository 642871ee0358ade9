//! What all of a host's VMs share.

use std::path::PathBuf;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::watch;
use topcluster_machine::FileError;
use topcluster_model::BaseImage;
use topcluster_protocol::site_image::ImagePlan;
use topcluster_relay::Settings;
use topcluster_revisions::Copies;

use crate::addresses::Addresses;
use crate::clean_states::CleanStates;
use crate::config::VmConfig;
use crate::files;
use crate::huge_pages::HugePages;
use crate::images::Catalogue;
use crate::libvirt::Libvirt;
use crate::own_images::Cache;
use crate::topology::Topology;

pub(crate) struct Hypervisor {
    config: watch::Sender<Arc<VmConfig>>,
    pub(crate) state_dir: PathBuf,
    pub(crate) node_agent: PathBuf,
    pub(crate) libvirt: Libvirt,
    /// Marks our domains in their metadata, since several agents may share one libvirtd.
    pub(crate) mark: String,
    pub(crate) boot_id: String,
    pub(crate) addresses: Addresses,
    pub(crate) topology: Topology,
    pub(crate) huge_pages: HugePages,
    pub(crate) clean_states: CleanStates,
    /// Absent until orphans are collected, so no new VM is mistaken for one.
    pub(crate) catalogue: watch::Sender<Option<Arc<Catalogue>>>,
    /// The images that resumable jobs rest on, once the master has named them.
    pub(crate) wanted_images: watch::Sender<Option<Vec<BaseImage>>>,
    pub(crate) image_plan: watch::Sender<Option<Arc<ImagePlan>>>,
}

impl Hypervisor {
    pub(crate) fn new(
        config: VmConfig,
        settings: &Settings,
        node_agent: PathBuf,
    ) -> Result<Self, FileError> {
        let identity = format!("{}\n{}", settings.name, settings.state_dir.display());
        let boot_id =
            std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let host = Self {
            state_dir: settings.state_dir.clone(),
            node_agent,
            libvirt: Libvirt::new(&config.libvirt),
            mark: hex::encode(&Sha256::digest(identity)[..16]),
            boot_id: boot_id.trim().into(),
            addresses: Addresses::default(),
            topology: Topology::of_this_host(),
            huge_pages: HugePages::default(),
            clean_states: CleanStates::at(settings.state_dir.join("clean"), boot_id.trim().into())?,
            catalogue: watch::Sender::new(None),
            wanted_images: watch::Sender::new(None),
            image_plan: watch::Sender::new(None),
            config: watch::Sender::new(Arc::new(config)),
        };
        files::make_passable_dir(&host.vms_dir())?;
        Ok(host)
    }

    pub(crate) fn config(&self) -> Arc<VmConfig> {
        self.config.borrow().clone()
    }

    pub(crate) fn reconfigure(&self, config: VmConfig) {
        self.config.send_replace(Arc::new(config));
    }

    pub(crate) fn own_images(&self) -> Cache {
        Cache::at(self.state_dir.join("own-images"))
    }

    pub(crate) fn image_copies(&self) -> Copies {
        Copies::under(&self.state_dir)
    }

    pub(crate) fn vms_dir(&self) -> PathBuf {
        self.state_dir.join("vms")
    }
}
