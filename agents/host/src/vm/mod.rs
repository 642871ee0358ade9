//! One VM's life, driven by one task.
//!
//! ```text
//!        Obtain: boot, bind         Shelve: wipe, pause          Shelve: save
//! (new) --------------------> Bound --------------------> Paused -------------> Saved
//!                               ^                           |                     |
//!                               +--- Obtain: resume, bind --+------- restore -----+
//! ```
//!
//! `Destroy` or any failure, in or between these phases, removes the VM.

mod confinement;
mod console;
mod dir;
mod guest;
mod instance;
mod key_disk;
mod remains;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::Pid;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep_until, timeout};
use topcluster_model::{Tier, VmId};
use topcluster_protocol::guest::{GuestToHost, HostToGuest, Tenant};
use topcluster_protocol::host::VmLoss;
use topcluster_protocol::node::NodeOrder;
use topcluster_relay::{CgroupError, Standing, VmCommand, VmEvent, VmEvents, VmPort};

pub(crate) use dir::VmDir;
pub(crate) use instance::probe;

use crate::addresses::Lease;
use crate::domain_xml::Blueprint;
use crate::files::{FileError, OnFile};
use crate::hypervisor::Hypervisor;
use crate::libvirt::LibvirtError;
use confinement::{Confinement, Watch};
use dir::{Phase, Record, Tenancy};
use instance::Instance;

const FAILED_CONSOLES_KEPT: usize = 100;
const WIPE_TIME: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(crate) enum VmError {
    #[error("this host does not have the image {0}")]
    NoImage(String),
    #[error("all of this host's addresses are in use")]
    NoAddress,
    #[error("qemu-img cannot create its disk: {0}")]
    Overlay(String),
    #[error("its agent did not answer in time")]
    BootTimedOut,
    #[error("its heartbeat stopped")]
    HeartbeatLost,
    #[error("its agent did not wipe it within {WIPE_TIME:?}")]
    WipeTimedOut,
    #[error("its agent restarted and lost the job")]
    Restarted,
    #[error("its QEMU ended")]
    Stopped,
    #[error("its agent failed: {0}")]
    Guest(String),
    #[error("its QEMU cannot be confined to the held cores: {0}")]
    Unconfined(std::io::Error),
    #[error("it cannot enter or leave its job's cgroups: {0}")]
    Cgroups(#[from] CgroupError),
    #[error("tc cannot filter its network: {0}")]
    Unfiltered(std::io::Error),
    #[error("the server of its shared directories cannot start: {0}")]
    FileServer(std::io::Error),
    #[error("{0}{1}")]
    Probe(Box<VmError>, String),
    #[error("the kernel gives no random numbers: {0}")]
    Random(getrandom::Error),
    #[error(transparent)]
    Libvirt(#[from] LibvirtError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}

pub(crate) struct Vm {
    host: Arc<Hypervisor>,
    record: Record,
    instance: Instance,
    _lease: Lease,
}

pub(crate) async fn drive(host: Arc<Hypervisor>, id: VmId, mut vm: Option<Vm>, port: VmPort) {
    let VmPort { mut commands, destroy, events } = port;
    let log = VmDir::at(host.vms_dir().join(id.to_string())).console_log();
    let end = tokio::select! {
        biased;
        order = destroy => match order {
            Ok(cause) => Ok(cause),
            // The agent is stopping, and its successor takes the VM over.
            Err(_) => return,
        },
        Err(error) = live(host, id, &mut vm, &mut commands, &events) => Err(error),
        never = console::forward(log, &events) => match never {},
    };
    let end = match (end, &vm) {
        (Err(error), Some(vm)) => vm.loss_by_its_hold().await.ok_or(error),
        (end, _) => end,
    };
    let console = match vm {
        Some(vm) => {
            vm.report_usage(&events);
            vm.remove(end.is_err(), &events).await
        }
        None => String::new(),
    };
    match &end {
        Ok(cause) => tracing::info!("VM {id} is gone: {cause}"),
        Err(error) => tracing::warn!("VM {id} is gone: {error}{console}"),
    }
    events.gone(end.unwrap_or_else(|error| match error {
        VmError::BootTimedOut => VmLoss::BootTimedOut,
        VmError::HeartbeatLost => VmLoss::HeartbeatLost,
        error => VmLoss::Failed(format!("{error}{console}")),
    }));
}

/// Fills `slot` before anything exists that must be removed.
async fn live(
    host: Arc<Hypervisor>,
    id: VmId,
    slot: &mut Option<Vm>,
    commands: &mut Receiver<VmCommand>,
    events: &VmEvents,
) -> Result<Infallible, VmError> {
    let vm = match slot {
        Some(survivor) => survivor.take_over(events).await.and(Ok(survivor))?,
        None => loop {
            if let VmCommand::Obtain { order, owner, keeper } = next(commands).await {
                let tenancy = Tenancy { order: *order, owner };
                break Vm::create(host, id, slot, tenancy, keeper, events).await?;
            }
        },
    };
    loop {
        match vm.record.phase.clone() {
            Phase::Bound(tenancy) => vm.serve(&tenancy, commands, events).await?,
            Phase::Paused | Phase::Saved => vm.rest(commands, events).await?,
        }
    }
}

/// The commands end only when `VmPort::destroy` has something to say.
async fn next(commands: &mut Receiver<VmCommand>) -> VmCommand {
    match commands.recv().await {
        Some(command) => command,
        None => std::future::pending().await,
    }
}

impl Vm {
    /// A VM that an earlier agent left. Whether its QEMU still runs shows when it is driven.
    pub(crate) fn recover(host: &Arc<Hypervisor>, dir: VmDir) -> Option<(VmId, Standing, Self)> {
        let record = dir.load(&host.boot_id)?;
        let lease = host.addresses.claim(record.address)?;
        let standing = match &record.phase {
            Phase::Bound(tenancy) => {
                Standing::Bound { node: tenancy.order.node, owner: tenancy.order.owner.clone() }
            }
            Phase::Paused => Standing::Pooled(Tier::Paused),
            Phase::Saved => Standing::Pooled(Tier::Saved),
        };
        Some((record.id, standing, Self::new(host.clone(), dir, record, lease)))
    }

    pub(crate) fn uuid(&self) -> &str {
        &self.record.uuid
    }

    fn new(host: Arc<Hypervisor>, dir: VmDir, record: Record, lease: Lease) -> Self {
        let instance = Instance::new(&host, dir, &record.uuid);
        Self { host, record, instance, _lease: lease }
    }

    async fn create<'a>(
        host: Arc<Hypervisor>,
        id: VmId,
        slot: &'a mut Option<Self>,
        tenancy: Tenancy,
        keeper: Option<Pid>,
        events: &VmEvents,
    ) -> Result<&'a mut Self, VmError> {
        let spec = tenancy.order.create.as_ref().ok_or(VmError::Stopped)?;
        let no_image = || VmError::NoImage(spec.image.clone());
        let catalogue = host.catalogue.borrow().clone().ok_or_else(no_image)?;
        let image = catalogue.images.get(&spec.image).ok_or_else(no_image)?;
        let lease = host.addresses.lease().ok_or(VmError::NoAddress)?;
        let dir = VmDir::at(host.vms_dir().join(id.to_string()));
        let record = Record {
            format: Record::FORMAT,
            boot_id: host.boot_id.clone(),
            id,
            name: tenancy.order.name.clone(),
            uuid: instance::new_uuid()?,
            cores: spec.cores,
            address: lease.address,
            phase: Phase::Bound(Box::new(tenancy.clone())),
            confinement: Confinement::default(),
        };
        let blueprint = Blueprint {
            name: &record.name,
            uuid: &record.uuid,
            mark: &host.mark,
            cores: spec.cores,
            memory_mib: spec.memory_mib,
            accelerator: catalogue.accelerator,
            image,
            dir: &dir,
            network: Some((&host.config.bridge, record.address)),
        };
        let xml = blueprint.xml();
        let vm = slot.insert(Self::new(host, dir, record, lease));
        vm.bring_up(&tenancy, events, async |vm| {
            vm.instance.dir.create(&image.disk, &catalogue.agent_disk.path).await?;
            vm.take_in(&tenancy.owner, keeper)?;
            vm.instance.domain.create(vm.pinning()(&xml)).await?;
            vm.find_qemu()?;
            vm.run_confined().await?;
            vm.instance.guest().await?.booted().await
        })
        .await?;
        Ok(vm)
    }

    async fn take_over(&mut self, events: &VmEvents) -> Result<(), VmError> {
        let Phase::Bound(tenancy) = self.record.phase.clone() else { return Ok(()) };
        self.bring_up(&tenancy, events, async |vm| vm.follow_keeper().await.map(drop)).await?;
        events.send(VmEvent::Relinked).await;
        Ok(())
    }

    /// Gets the guest running by `start`, and binds it to its node.
    async fn bring_up(
        &mut self,
        Tenancy { order, owner }: &Tenancy,
        events: &VmEvents,
        start: impl AsyncFnOnce(&mut Self) -> Result<(), VmError>,
    ) -> Result<(), VmError> {
        let (began, node, address) = (Instant::now(), order.node, self.record.address);
        let network = self.host.config.network(address);
        let bind = async {
            start(self).await?;
            let tenant = Tenant { node, owner: owner.clone(), shares: self.shares() };
            self.instance.guest().await?.bind(&order.name, Some(network), Some(tenant)).await
        };
        timeout(order.boot_timeout, bind).await.map_err(|_| VmError::BootTimedOut)??;
        events.send(VmEvent::Ready { node, address }).await;
        tracing::info!("{} serves {node} after {:.3?}", order.name, began.elapsed());
        Ok(())
    }

    /// Passes orders and reports on until the VM is shelved.
    async fn serve(
        &mut self,
        Tenancy { order, .. }: &Tenancy,
        commands: &mut Receiver<VmCommand>,
        events: &VmEvents,
    ) -> Result<(), VmError> {
        let (node, address) = (order.node, self.record.address);
        let outgoing = self.instance.guest().await?.outgoing.clone();
        let (mut heard, mut unsent, mut watch) = (Instant::now(), None, Watch::begin());
        let mut has_filled = false;
        let tier = loop {
            let patience = order.heartbeat_grace.saturating_sub(heard.elapsed());
            let guest = self.instance.guest().await?;
            tokio::select! {
                Ok(room) = outgoing.reserve(), if unsent.is_some() => {
                    if let Some(order) = unsent.take() {
                        room.send(HostToGuest::Order(order));
                    }
                }
                command = next(commands), if unsent.is_none() => match command {
                    VmCommand::Order(mut order) => {
                        if let NodeOrder::Join(enrolment) = &mut order {
                            key_disk::load(&self.instance.dir.key_disk(), enrolment)?;
                        }
                        self.open_network_for(&order).await?;
                        unsent = Some(order);
                    }
                    VmCommand::Obtain { .. } => events.send(VmEvent::Ready { node, address }).await,
                    VmCommand::Shelve(tier) => break tier,
                },
                () = sleep_until(watch.next_look) => heard += self.look(&mut watch, events).await?,
                message = timeout(patience, guest.next()) => {
                    match message.map_err(|_| VmError::HeartbeatLost)?? {
                        GuestToHost::Report(report) => {
                            events.send(VmEvent::Report { node, report }).await;
                        }
                        GuestToHost::DiskFilled if !has_filled => {
                            has_filled = true;
                            self.report_usage(events);
                        }
                        // Binding it again would run the payload twice.
                        GuestToHost::Booted => return Err(VmError::Restarted),
                        _ => {}
                    }
                    heard = Instant::now();
                }
            }
        };
        key_disk::blank(&self.instance.dir.key_disk())?;
        let guest = self.instance.guest().await?;
        timeout(WIPE_TIME, guest.wipe()).await.map_err(|_| VmError::WipeTimedOut)??;
        self.instance.domain.pause().await?;
        // Its next job may be another owner's.
        let _ = std::fs::remove_file(self.instance.dir.console_log());
        self.report_usage(events);
        self.see_off()?;
        self.enter(Phase::Paused)?;
        let tier = self.shelve(tier).await?;
        let disk_mib = self.instance.dir.disk_mib();
        events.send(VmEvent::Shelved { left: Some(node), tier, disk_mib }).await;
        Ok(())
    }

    /// Waits in the pool for one command, and applies it.
    async fn rest(
        &mut self,
        commands: &mut Receiver<VmCommand>,
        events: &VmEvents,
    ) -> Result<(), VmError> {
        let is_saved = self.record.phase == Phase::Saved;
        let command = tokio::select! {
            command = next(commands) => command,
            heard = async { self.instance.guest().await?.next().await }, if !is_saved => {
                return heard.map(drop);
            }
        };
        match command {
            VmCommand::Order(_) => {}
            VmCommand::Shelve(tier) => {
                let tier = self.shelve(tier).await?;
                let disk_mib = self.instance.dir.disk_mib();
                events.send(VmEvent::Shelved { left: None, tier, disk_mib }).await;
            }
            VmCommand::Obtain { order, owner, keeper } => {
                let tenancy = Tenancy { order: *order, owner };
                self.take_in(&tenancy.owner, keeper)?;
                // First, so that a successor never restores a state whose disk has moved on.
                self.enter(Phase::Bound(Box::new(tenancy.clone())))?;
                self.bring_up(&tenancy, events, async |vm| vm.wake(is_saved).await).await?;
                if is_saved {
                    let memory = self.instance.dir.memory();
                    tokio::fs::remove_file(&memory).await.on("remove", &memory)?;
                }
            }
        }
        Ok(())
    }

    async fn wake(&mut self, is_saved: bool) -> Result<(), VmError> {
        if is_saved {
            self.restore_confined().await?;
        }
        self.run_confined().await
    }

    /// Returns the tier that the VM is in: a saved one does not move up.
    async fn shelve(&mut self, tier: Tier) -> Result<Tier, VmError> {
        if tier == Tier::Saved && self.record.phase == Phase::Paused {
            self.instance.domain.save(self.instance.dir.memory()).await?;
            self.instance.disconnect().await;
            self.record.confinement = Confinement::default();
            self.enter(Phase::Saved)?;
        }
        Ok(if self.record.phase == Phase::Saved { Tier::Saved } else { Tier::Paused })
    }

    fn enter(&mut self, phase: Phase) -> Result<(), FileError> {
        self.record.phase = phase;
        self.instance.dir.store(&self.record)
    }

    /// Returns the end of the console of a VM that failed.
    async fn remove(mut self, has_failed: bool, events: &VmEvents) -> String {
        self.kill();
        self.instance.stop().await;
        let (log, mut tail) = (self.instance.dir.console_log(), String::new());
        if has_failed {
            tail = console::tail(&log);
            events.send_last(VmEvent::Console(console::end(&log)));
            let disk = (self.instance.dir.disk(), "qcow2", self.host.config.keep_failed_disks);
            for (file, kind, most) in [(log, "log", FAILED_CONSOLES_KEPT), disk] {
                let kept = self.host.state_dir.join(format!("failed/{}.{kind}", self.record.id));
                if let Err(error) = remains::keep(&file, &kept, most) {
                    tracing::warn!("{error}");
                }
            }
        }
        self.instance.dir.remove().await;
        tail
    }
}
