//! Takes over the last agent's VMs, and keeps the host's offer of images current.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use topcluster_machine::{FileError, SlurmRelease};
use topcluster_model::HardwareOffer;
use topcluster_protocol::host::Accelerator;
use topcluster_protocol::tls::Credential;
use topcluster_relay::{Machines, Offer, Settings};

use crate::accelerator;
use crate::agent_disk::AgentDisk;
use crate::checkpoints::Upkeep;
use crate::config::VmConfig;
use crate::hypervisor::Hypervisor;
use crate::images::{self, Catalogue};
use crate::own_images::Provider;
use crate::vm::{self, Vm, VmDir, VmError};
use crate::{files, hardware, kept_images};

const RESCAN: Duration = Duration::from_secs(3);
/// Asking for the version can make libvirt start QEMU to examine it.
const RECHECK_QEMU: Duration = Duration::from_secs(300);
const RECHECK_SLURM: Duration = Duration::from_secs(300);
const RETRY_PROBE: Duration = Duration::from_secs(60);
/// A hello without images makes the master empty the pool, so the first scan is awaited.
const FIRST_SCAN_TIMEOUT: Duration = Duration::from_secs(45);

pub(crate) async fn start(
    config: VmConfig,
    settings: &Settings,
    node_agent: PathBuf,
    credential: &Credential,
) -> Result<(Machines, Arc<Hypervisor>), FileError> {
    let host = Arc::new(Hypervisor::new(config, settings, node_agent)?);
    let (mut survivors, mut states, mut orphans) = (BTreeMap::new(), Vec::new(), Vec::new());
    for dir in files::entries(&host.vms_dir()).map(VmDir::at) {
        match Vm::recover(&host, dir.clone()) {
            Some((id, state, vm)) => {
                states.push((id, state));
                survivors.insert(id, vm);
            }
            None => orphans.push(dir),
        }
    }
    let (offers, offer) = watch::channel(Offer::default());
    let (releases, controller) = watch::channel(None);
    tokio::spawn(follow_controller(releases));
    let updater = OfferUpdater {
        controller,
        host: host.clone(),
        offers,
        orphans: Some((orphans, survivors.values().map(|vm| vm.uuid().into()).collect())),
        microarchitecture: topcluster_machine::this_machine().microarchitecture,
        qemu_version: None,
        agent_disk: None,
        accelerator: None,
        warnings: BTreeSet::new(),
    };
    let (scanned, first_scan) = oneshot::channel();
    tokio::spawn(updater.run(scanned));
    let _ = timeout(FIRST_SCAN_TIMEOUT, first_scan).await;

    let own_images = Arc::new(Provider::start(host.own_images(), credential.clone())?);
    let checkpoints = Arc::new(Upkeep::new(host.clone()));
    let lacks_bridge = host.config().bridge.is_none();
    let hypervisor = host.clone();
    let drive = move |id, port| {
        tokio::spawn(vm::drive(host.clone(), id, survivors.remove(&id), port));
    };
    let machines = Machines {
        offer,
        survivors: states,
        drive: Box::new(drive),
        lacks_bridge,
        own_images: Some(own_images),
        checkpoints: Some(checkpoints),
    };
    Ok((machines, hypervisor))
}

/// This is a task of its own, since a controller that is down takes long to fail.
async fn follow_controller(releases: watch::Sender<Option<SlurmRelease>>) {
    loop {
        if let Ok(release @ Some(_)) = spawn_blocking(SlurmRelease::of_controller).await {
            releases.send_replace(release);
        }
        sleep(RECHECK_SLURM).await;
    }
}

struct OfferUpdater {
    controller: watch::Receiver<Option<SlurmRelease>>,
    host: Arc<Hypervisor>,
    offers: watch::Sender<Offer>,
    /// Until libvirt has answered: the directories to remove, and the domains to keep.
    orphans: Option<(Vec<VmDir>, BTreeSet<String>)>,
    microarchitecture: String,
    qemu_version: Option<(u32, Instant)>,
    agent_disk: Option<AgentDisk>,
    /// The accelerator, with the version of QEMU for which it was chosen.
    accelerator: Option<(u32, Accelerator, HardwareOffer)>,
    warnings: BTreeSet<String>,
}

impl OfferUpdater {
    async fn run(mut self, scanned: oneshot::Sender<()>) {
        let (mut scanned, mut wanted_images) = (Some(scanned), self.host.wanted_images.subscribe());
        loop {
            let mut warnings = BTreeSet::new();
            let pause = self.scan(&mut warnings).await.unwrap_or_else(|error| {
                warnings.insert(format!("cannot see what VMs this host can run: {error}"));
                RESCAN
            });
            for warning in warnings.difference(&self.warnings) {
                tracing::warn!("{warning}");
            }
            self.warnings = warnings;
            drop(scanned.take());
            let _ = timeout(pause, wanted_images.changed()).await;
        }
    }

    /// Returns when to scan again. After an error the last offer stands.
    async fn scan(&mut self, warnings: &mut BTreeSet<String>) -> Result<Duration, VmError> {
        let qemu_version = self.qemu_version().await?;
        self.collect_orphans().await?;
        let (host, known) = (self.host.clone(), self.agent_disk.clone());
        let (agent_disk, mut images, faults, kept) = spawn_blocking(move || {
            let disk = AgentDisk::current(&host.node_agent, &host.state_dir.join("agents"), known);
            let ((images, faults), wanted) =
                (images::scan(&host.config().images), host.wanted_images.borrow().clone());
            let directory = host.state_dir.join("kept-images");
            let updated =
                wanted.map_or(Ok(()), |wanted| kept_images::update(&directory, &images, &wanted));
            let kept = (kept_images::list(&directory), updated);
            (disk, images, faults, kept)
        })
        .await?;
        let (kept, unkept) = kept;
        warnings.extend(
            unkept.err().map(|fault| format!("an image is not kept for its checkpoints: {fault}")),
        );
        warnings.extend(faults.iter().map(|fault| format!("an image is left out: {fault}")));
        if let Some(controller) = *self.controller.borrow() {
            warnings
                .extend(images::fit_to(&mut images, controller).iter().map(ToString::to_string));
        }
        let agent_disk = self.agent_disk.insert(agent_disk?).clone();

        self.accelerator.take_if(|(version, ..)| *version != qemu_version);
        for (name, image) in &images {
            if self.accelerator.is_some() {
                break;
            }
            match accelerator::choose(&self.host, image, &agent_disk, qemu_version).await {
                Ok(accelerator) => {
                    tracing::info!("VMs run with {accelerator}");
                    let ask = move |libvirt: &_| hardware::offer(libvirt, accelerator);
                    let hardware =
                        self.host.libvirt.call("list its CPU models and machines", ask).await?;
                    self.accelerator = Some((qemu_version, accelerator, hardware));
                }
                Err(error) => drop(warnings.insert(format!("{name} does not boot: {error}"))),
            }
        }
        let Some((_, accelerator, hardware)) = self.accelerator.clone() else {
            return Ok(if images.is_empty() { RESCAN } else { RETRY_PROBE });
        };
        let microarchitecture = self.microarchitecture.clone();
        let lacks_bridge = self.host.config().bridge.is_none();
        let catalogue = Catalogue {
            images,
            kept,
            hardware,
            agent_disk,
            qemu_version,
            accelerator,
            microarchitecture,
            lacks_bridge,
        };
        let (offer, builds, host) = (catalogue.offer(), catalogue.builds(), self.host.clone());
        spawn_blocking(move || host.clean_states.sweep(&builds)).await?;
        self.host.catalogue.send_replace(Some(Arc::new(catalogue)));
        if *self.offers.borrow() != offer {
            let names = Vec::from_iter(offer.images.iter().map(|image| &*image.name));
            tracing::info!("offering the images: {}", names.join(", "));
            self.offers.send_replace(offer);
        }
        Ok(RESCAN)
    }

    async fn qemu_version(&mut self) -> Result<u32, VmError> {
        let known = match self.qemu_version {
            Some(known @ (_, asked)) if asked.elapsed() < RECHECK_QEMU => known,
            _ => {
                let libvirt = &self.host.libvirt;
                let qemu = libvirt.qemu_version().await?;
                self.host.huge_pages.note_versions(libvirt.version().await?, qemu);
                (qemu, Instant::now())
            }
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
