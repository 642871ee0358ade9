//! What all of a host's VMs share, and the task that keeps the host's offer current.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use topcluster_relay::{Machines, Offer, Settings, SlurmRelease};

use crate::accelerator::{self, Accelerator};
use crate::addresses::Addresses;
use crate::agent_disk::AgentDisk;
use crate::config::VmConfig;
use crate::files::{self, FileError};
use crate::images::{self, Catalogue};
use crate::libvirt::Libvirt;
use crate::vm::{self, Vm, VmDir, VmError};

const RESCAN: Duration = Duration::from_secs(3);
/// Asking can make libvirt start QEMU to examine it.
const RECHECK_QEMU: Duration = Duration::from_secs(300);
const RECHECK_SLURM: Duration = Duration::from_secs(300);
const RETRY_PROBE: Duration = Duration::from_secs(60);
/// A hello without images makes the master retire the pool, so the first look is waited for.
const FIRST_LOOK: Duration = Duration::from_secs(45);

pub(crate) struct Hypervisor {
    pub(crate) config: VmConfig,
    pub(crate) state_dir: PathBuf,
    pub(crate) node_agent: PathBuf,
    pub(crate) libvirt: Libvirt,
    /// In the metadata of our domains. Several agents may share one libvirtd.
    pub(crate) mark: String,
    pub(crate) boot_id: String,
    pub(crate) addresses: Addresses,
    /// Absent until orphans are collected, so no new VM is mistaken for one.
    pub(crate) catalogue: watch::Sender<Option<Arc<Catalogue>>>,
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
            addresses: Addresses::new(config.addresses()),
            catalogue: watch::Sender::new(None),
            config,
        };
        files::make_passable_dir(&host.vms_dir())?;
        Ok(host)
    }

    pub(crate) fn vms_dir(&self) -> PathBuf {
        self.state_dir.join("vms")
    }
}

pub(crate) async fn start(
    config: VmConfig,
    settings: &Settings,
    node_agent: PathBuf,
) -> Result<Machines, FileError> {
    let host = Arc::new(Hypervisor::new(config, settings, node_agent)?);
    let (mut survivors, mut standings, mut orphans) = (BTreeMap::new(), Vec::new(), Vec::new());
    for dir in files::entries(&host.vms_dir()).map(VmDir::at) {
        match Vm::recover(&host, dir.clone()) {
            Some((id, standing, vm)) => {
                standings.push((id, standing));
                survivors.insert(id, vm);
            }
            None => orphans.push(dir),
        }
    }
    let (offers, offer) = watch::channel(Offer::default());
    let (releases, controller) = watch::channel(None);
    tokio::spawn(follow_controller(releases));
    let surveyor = Surveyor {
        controller,
        host: host.clone(),
        offers,
        orphans: Some((orphans, survivors.values().map(|vm| vm.uuid().into()).collect())),
        microarchitecture: topcluster_relay::this_machine().microarchitecture,
        qemu_version: None,
        agent_disk: None,
        accelerator: None,
        complaints: BTreeSet::new(),
    };
    let (looked, first_look) = oneshot::channel();
    tokio::spawn(surveyor.run(looked));
    let _ = timeout(FIRST_LOOK, first_look).await;

    let drive = move |id, port| {
        tokio::spawn(vm::drive(host.clone(), id, survivors.remove(&id), port));
    };
    Ok(Machines { offer, survivors: standings, drive: Box::new(drive) })
}

/// Apart from the surveyor, since a controller that is down takes long to say nothing.
async fn follow_controller(releases: watch::Sender<Option<SlurmRelease>>) {
    loop {
        if let Ok(release @ Some(_)) = spawn_blocking(SlurmRelease::of_controller).await {
            releases.send_replace(release);
        }
        sleep(RECHECK_SLURM).await;
    }
}

struct Surveyor {
    controller: watch::Receiver<Option<SlurmRelease>>,
    host: Arc<Hypervisor>,
    offers: watch::Sender<Offer>,
    /// Until libvirt has answered: the directories to remove, and the domains to keep.
    orphans: Option<(Vec<VmDir>, BTreeSet<String>)>,
    microarchitecture: String,
    qemu_version: Option<(u32, Instant)>,
    agent_disk: Option<AgentDisk>,
    /// With the version of QEMU for which it was chosen.
    accelerator: Option<(u32, Accelerator)>,
    complaints: BTreeSet<String>,
}

impl Surveyor {
    async fn run(mut self, looked: oneshot::Sender<()>) {
        let mut looked = Some(looked);
        loop {
            let mut complaints = BTreeSet::new();
            let pause = self.look(&mut complaints).await.unwrap_or_else(|error| {
                complaints.insert(format!("cannot see what VMs this host can run: {error}"));
                RESCAN
            });
            for complaint in complaints.difference(&self.complaints) {
                tracing::warn!("{complaint}");
            }
            self.complaints = complaints;
            drop(looked.take());
            sleep(pause).await;
        }
    }

    /// Returns when to look again. After an error the last offer stands.
    async fn look(&mut self, complaints: &mut BTreeSet<String>) -> Result<Duration, VmError> {
        let qemu_version = self.qemu_version().await?;
        self.collect_orphans().await?;
        let (host, known) = (self.host.clone(), self.agent_disk.clone());
        let (agent_disk, (mut images, faults)) = spawn_blocking(move || {
            let disk = AgentDisk::current(&host.node_agent, &host.state_dir.join("agents"), known);
            (disk, images::scan(&host.config.images))
        })
        .await?;
        complaints.extend(faults.iter().map(|fault| format!("an image is left out: {fault}")));
        if let Some(controller) = *self.controller.borrow() {
            complaints
                .extend(images::fit_to(&mut images, controller).iter().map(ToString::to_string));
        }
        let agent_disk = self.agent_disk.insert(agent_disk?).clone();

        self.accelerator.take_if(|(version, _)| *version != qemu_version);
        for (name, image) in &images {
            if self.accelerator.is_some() {
                break;
            }
            match accelerator::choose(&self.host, image, &agent_disk, qemu_version).await {
                Ok(accelerator) => {
                    tracing::info!("VMs run with {accelerator}");
                    self.accelerator = Some((qemu_version, accelerator));
                }
                Err(error) => drop(complaints.insert(format!("{name} does not boot: {error}"))),
            }
        }
        let Some((_, accelerator)) = self.accelerator else {
            return Ok(if images.is_empty() { RESCAN } else { RETRY_PROBE });
        };
        let microarchitecture = self.microarchitecture.clone();
        let catalogue =
            Catalogue { images, agent_disk, qemu_version, accelerator, microarchitecture };
        let offer = catalogue.offer();
        self.host.catalogue.send_replace(Some(Arc::new(catalogue)));
        if *self.offers.borrow() != offer {
            let names = Vec::from_iter(offer.images.iter().map(|image| image.name.as_str()));
            tracing::info!("offering the images: {}", names.join(", "));
            self.offers.send_replace(offer);
        }
        Ok(RESCAN)
    }

    async fn qemu_version(&mut self) -> Result<u32, VmError> {
        let known = match self.qemu_version {
            Some(known @ (_, asked)) if asked.elapsed() < RECHECK_QEMU => known,
            _ => (self.host.libvirt.qemu_version().await?, Instant::now()),
        };
        Ok(self.qemu_version.insert(known).0)
    }

    async fn collect_orphans(&mut self) -> Result<(), VmError> {
        let Some((directories, kept)) = &self.orphans else { return Ok(()) };
        for uuid in self.host.libvirt.marked(&self.host.mark).await? {
            if !kept.contains(&uuid) {
                tracing::info!("destroying the orphaned domain {uuid}");
                self.host.libvirt.domain(&uuid).destroy().await;
            }
        }
        for directory in directories {
            directory.remove().await;
        }
        self.orphans = None;
        Ok(())
    }
}
