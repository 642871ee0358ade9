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
use topcluster_protocol::listen_everywhere;
use topcluster_protocol::site_image::{ImagePlan, Stock};
use topcluster_protocol::tls::Credential;
use topcluster_relay::{Machines, Offer, Settings};
use topcluster_revisions::Local;

use crate::accelerator;
use crate::agent_disk::AgentDisk;
use crate::checkpoints::Upkeep;
use crate::config::VmConfig;
use crate::hypervisor::Hypervisor;
use crate::images::{self, Catalogue};
use crate::own_images::Provider;
use crate::site_images::{Errands, Holdings, Prober, stored_plan};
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
    host.image_plan.send_replace(stored_plan(&host.state_dir).map(Arc::new));
    let whole = watch::Sender::default();
    let port = serve_images(&host, credential, whole.subscribe());
    let (offers, offer) = watch::channel(Offer::default());
    let (releases, controller) = watch::channel(None);
    tokio::spawn(follow_controller(releases));
    tokio::spawn(vm::sweep_remains(host.clone()));
    let updater = OfferUpdater {
        controller,
        host: host.clone(),
        offers,
        offer: Offer::default(),
        errands: Errands::new(host.clone(), credential.clone()),
        whole,
        port,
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

    let own_images = Arc::new(Provider::start(host.own_images(), credential.clone(), port)?);
    let checkpoints = Arc::new(Upkeep::new(host.clone()));
    let lacks_bridge = host.config().bridge.is_none();
    let hypervisor = host.clone();
    let image_plans = host.image_plan.clone();
    let drive = move |id, port| {
        tokio::spawn(vm::drive(host.clone(), id, survivors.remove(&id), port));
    };
    let machines = Machines {
        offer,
        image_plans,
        survivors: states,
        drive: Box::new(drive),
        lacks_bridge,
        own_images: Some(own_images),
        checkpoints: Some(checkpoints),
    };
    Ok((machines, hypervisor))
}

/// Gives the port. Without one, other hosts get their images elsewhere.
fn serve_images(
    host: &Hypervisor,
    credential: &Credential,
    whole: watch::Receiver<Vec<Local>>,
) -> Option<u16> {
    let (listener, cache) = (listen_everywhere(0).ok()?, host.own_images());
    let (port, own) =
        (listener.local_addr().ok()?.port(), Box::new(move |key: &_| cache.open(key)));
    tokio::spawn(topcluster_revisions::serve(listener, credential.clone(), whole, Some(own)));
    Some(port)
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
    /// Of the last scan that succeeded.
    offer: Offer,
    errands: Errands,
    /// What other hosts can copy, and at which port.
    whole: watch::Sender<Vec<Local>>,
    port: Option<u16>,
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
        let mut plans = self.host.image_plan.subscribe();
        loop {
            let (host, plan) = (self.host.clone(), plans.borrow_and_update().clone());
            let update = spawn_blocking(move || (Holdings::update(&host, plan.as_deref()), plan));
            let Ok((holdings, plan)) = update.await else { return };
            self.whole.send_replace(holdings.whole.clone());
            let mut warnings = BTreeSet::from_iter(holdings.warnings.iter().cloned());
            let pause = self.scan(&holdings, &mut warnings).await.unwrap_or_else(|error| {
                warnings.insert(format!("cannot see what VMs this host can run: {error}"));
                RESCAN
            });
            let (plan, prober) = (plan.unwrap_or_default(), self.prober());
            self.errands.follow(&plan, &holdings, prober);
            self.publish(&plan, holdings.stock);
            for warning in warnings.difference(&self.warnings) {
                tracing::warn!("{warning}");
            }
            self.warnings = warnings;
            drop(scanned.take());
            tokio::select! {
                _ = wanted_images.changed() => {}
                _ = plans.changed() => {}
                () = self.errands.finish() => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Absent until orphans are collected, so that no probe is mistaken for one.
    fn prober(&self) -> Option<Prober> {
        Some(Prober {
            agent_disk: self.agent_disk.clone().filter(|_| self.orphans.is_none())?,
            qemu_version: self.qemu_version?.0,
            accelerator: self.accelerator.as_ref().map(|(_, accelerator, _)| *accelerator),
        })
    }

    fn publish(&self, plan: &ImagePlan, mut stock: Stock) {
        stock.port = self.port;
        self.errands.report_in(&mut stock);
        let usable = plan.usable.iter().map(|revision| revision.id()).collect();
        let offer = Offer { usable, stock: Some(stock), ..self.offer.clone() };
        if *self.offers.borrow() != offer {
            self.offers.send_replace(offer);
        }
    }

    /// Returns when to scan again. After an error the last offer stands.
    async fn scan(
        &mut self,
        holdings: &Holdings,
        warnings: &mut BTreeSet<String>,
    ) -> Result<Duration, VmError> {
        let qemu_version = self.qemu_version().await?;
        self.collect_orphans().await?;
        let (host, known) = (self.host.clone(), self.agent_disk.clone());
        let (mut images, whole) =
            (holdings.offered.clone(), Vec::from_iter(images::named(&holdings.whole)));
        let (agent_disk, mut whole, kept) = spawn_blocking(move || {
            let disk = AgentDisk::current(&host.node_agent, &host.state_dir.join("agents"), known);
            let wanted = host.wanted_images.borrow().clone();
            let directory = host.state_dir.join("kept-images");
            let updated =
                wanted.map_or(Ok(()), |wanted| kept_images::update(&directory, &whole, &wanted));
            (disk, whole, (kept_images::list(&directory), updated))
        })
        .await?;
        let (kept, unkept) = kept;
        warnings.extend(
            unkept.err().map(|fault| format!("an image is not kept for its checkpoints: {fault}")),
        );
        if let Some(controller) = *self.controller.borrow() {
            images::fit_to(whole.iter_mut().map(|(name, image)| (&*name, image)), controller);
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
            whole,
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
        if self.offer != offer {
            let bases = offer.images.iter().map(|image| image.base());
            let names = Vec::from_iter(bases.map(|it| format!("{} {}", it.name, it.build)));
            tracing::info!("offering the images: {}", names.join(", "));
            self.offer = offer;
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
