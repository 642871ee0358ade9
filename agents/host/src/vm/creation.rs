//! A new VM: its address, its files and its domain, up to its guest's first answer or
//! the end of its checkpoint.
//!
//! It is a clone if the host has a clean state for its image and board. If not, it boots, and
//! leaves one.

use std::sync::Arc;

use nix::unistd::Pid;
use topcluster_machine::OnFile;
use topcluster_model::{ImageKey, VmId, VmSize};
use topcluster_protocol::guest::{Boot, Firmware, ImageManifest};
use topcluster_relay::VmEvents;

use super::dir::VmDir;
use super::domain_xml::{DomainSpec, Interface};
use super::error::VmError;
use super::instance;
use super::record::{Confinement, Phase, Record, Saves, Tenancy};
use super::resizing::{LARGEST_COPIED_MIB, ideal_layout};
use super::state::Vm;
use crate::clean_states::CleanState;
use crate::hypervisor::Hypervisor;

/// What a guest boots with if more can be added: a built image, and one with systemd.
const LEAST_BUILT_MIB: u64 = 256;
const LEAST_IMPORTED_MIB: u64 = 1024;

impl Vm {
    /// Puts the VM in `slot` before creating anything, so that the caller can clean up.
    pub(super) async fn create<'a>(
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
        let baseline = tenancy.order.resumable.as_ref().map(|it| &it.baseline);
        let image = match baseline {
            Some(it) if !catalogue.hardware.has(&it.hardware) => {
                return Err(VmError::OtherHardware);
            }
            Some(it) => catalogue.build_of(&it.image),
            None => catalogue.image_for(spec),
        };
        let image = image.ok_or_else(no_image)?;
        let config = host.config();
        let bridge = config.bridge.as_ref().filter(|_| baseline.is_none());
        let lease = bridge.map(|it| host.addresses.lease(it.addresses.clone()));
        let lease = lease.map(|lease| lease.ok_or(VmError::NoAddress)).transpose()?;
        let own_image = tenancy.order.own_image.as_ref().map(|digest| {
            let key = ImageKey {
                owner: tenancy.order.owner.as_str().into(),
                digest: digest.as_str().into(),
            };
            host.own_images().path(&key).ok_or_else(|| VmError::NoImage(digest.clone()))
        });
        let own_image = own_image.transpose()?;
        let least_mib = image.is_resizable().then_some(match image.boot {
            Boot::Kernel { .. } => LEAST_BUILT_MIB,
            Boot::Disk { .. } => LEAST_IMPORTED_MIB,
        });
        let size = VmSize { cores: spec.cores, memory_mib: spec.memory_mib };
        let (layout, _huge_pages) =
            ideal_layout(&host, (&tenancy.order, size), keeper, (least_mib, 0));
        let mut added_mib = layout.added_mib();
        if tenancy.order.origin().is_none() {
            added_mib.fill(0);
        }
        let dir = VmDir::at(host.vms_dir().join(id.to_string()));
        let record = Record {
            format: Record::FORMAT,
            boot_id: host.boot_id.clone(),
            id,
            name: tenancy.order.name.clone(),
            uuid: instance::new_uuid()?,
            layout: Some(layout.clone()),
            least_mib,
            added_mib,
            is_changing: tenancy.order.origin().is_none(),
            is_clone: false,
            address: lease.as_ref().map(|lease| lease.address),
            phase: Phase::Bound(Box::new(tenancy.clone())),
            confinement: Confinement::default(),
            images: [image.disk.clone()]
                .into_iter()
                .chain(own_image.as_ref().map(|_| dir.own_image()))
                .collect(),
            saves: Saves::default(),
        };
        let domain = DomainSpec {
            name: &record.name,
            uuid: &record.uuid,
            mark: &host.mark,
            board: &layout.board,
            added_mib: &record.added_mib,
            has_topoext: host.topology.has_topoext,
            accelerator: catalogue.accelerator,
            image,
            dir: &dir,
            interface: Some(match bridge.zip(record.address) {
                Some((bridge, address)) => Interface::Bridged(&bridge.name, address),
                None => Interface::Routed { vm: id, booted_as: record.booted_as() },
            }),
            has_own_image: own_image.is_some(),
            hardware: baseline.map(|it| &it.hardware),
        };
        // On older types of machine, binding a cell's memory changes its name in QEMU's state.
        let board = (domain.board, layout.is_bound_to_nodes());
        let machine = (board, domain.has_own_image, domain.hardware, image.mode, image.shared);
        let state = host.clean_states.place(&catalogue.build(&spec.image, image), &machine);
        // An own image is attached only to a clone.
        let is_cloned = layout.board.total_base_mib() <= LARGEST_COPIED_MIB || own_image.is_some();
        let (xml, state) = (domain.xml(), Some(state).filter(|_| is_cloned));
        let vm = slot.insert(Self::new(host, dir, record, lease));
        vm.instance.dir.create(&catalogue.agent_disk.path)?;
        if let Some(cached) = &own_image {
            std::fs::hard_link(cached, vm.instance.dir.own_image()).on("link to", cached)?;
        }
        if let Some(origin) = tenancy.order.origin() {
            let is_uefi = image.boot == Boot::Disk { firmware: Firmware::Uefi };
            vm.load(&tenancy, origin, (&xml, is_uefi), keeper).await?;
            events.send(vm.readiness(tenancy.order.node)).await;
            return Ok(vm);
        }
        let start = async |vm: &mut Self| {
            vm.begin_tenancy(&tenancy, keeper).await?;
            vm.start(&tenancy, image, state.as_ref(), &xml).await?;
            vm.resize().await
        };
        let started = vm.bring_up(&tenancy, events, start).await;
        // The state may be damaged, and then the VM that replaces this one should boot.
        state.filter(|_| started.is_err() && vm.record.is_clone).inspect(CleanState::remove);
        started.and(Ok(vm))
    }

    /// Leaves the guest running, and its agent listening.
    async fn start(
        &mut self,
        tenancy: &Tenancy,
        image: &ImageManifest,
        state: Option<&CleanState>,
        xml: &str,
    ) -> Result<(), VmError> {
        let Some(state) = state else { return self.boot(tenancy, image, xml).await };
        let has_own_image = tenancy.order.own_image.is_some();
        self.record.is_clone = self.host.clean_states.take_up(state);
        if !self.record.is_clone && has_own_image {
            // The state serves every user's image, so the guest boots without this one.
            self.instance.dir.hide_own_image()?;
            self.boot(tenancy, image, xml).await?;
            self.keep_clean(state).await?;
            self.record.confinement.router.take().inspect(|router| router.process.kill());
            self.instance.stop().await;
            self.instance.dir.reveal_own_image()?;
        } else if !self.record.is_clone {
            self.boot(tenancy, image, xml).await?;
            if let Err(error) = self.keep_clean(state).await {
                tracing::warn!("{} leaves no clean state to clone: {error}", self.record.name);
            }
            return Ok(self.instance.domain.resume().await?);
        }
        self.clone_of(state, xml).await?;
        self.run_confined(tenancy).await?;
        if has_own_image {
            self.instance.guest().await?.enter_own_image().await?;
        }
        Ok(())
    }

    async fn boot(
        &mut self,
        tenancy: &Tenancy,
        image: &ImageManifest,
        xml: &str,
    ) -> Result<(), VmError> {
        self.instance.dir.create_disk(&image.disk).await?;
        let xml = self.pinning().apply(xml);
        self.instance.domain.create(xml, false).await?;
        self.find_qemu()?;
        self.run_confined(tenancy).await?;
        self.instance.guest().await?.booted().await
    }
}
