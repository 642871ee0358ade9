//! A new VM: its address, its files and its domain, up to its guest's first answer or
//! the end of its checkpoint.

use std::sync::Arc;

use nix::unistd::Pid;
use topcluster_machine::OnFile;
use topcluster_model::{ImageKey, VmId};
use topcluster_protocol::guest::{Boot, Firmware};
use topcluster_relay::VmEvents;

use super::dir::VmDir;
use super::domain_xml::{DomainSpec, Interface};
use super::error::VmError;
use super::instance;
use super::record::{Confinement, Phase, Record, Saves, Tenancy};
use super::state::Vm;
use crate::hypervisor::Hypervisor;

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
            None => catalogue.images.get(&spec.image),
        };
        let image = image.ok_or_else(no_image)?;
        let bridge = host.config.bridge.as_ref().filter(|_| baseline.is_none());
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
        let dir = VmDir::at(host.vms_dir().join(id.to_string()));
        let record = Record {
            format: Record::FORMAT,
            boot_id: host.boot_id.clone(),
            id,
            name: tenancy.order.name.clone(),
            uuid: instance::new_uuid()?,
            cores: spec.cores,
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
            cores: spec.cores,
            memory_mib: spec.memory_mib,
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
        let xml = domain.xml();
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
        vm.bring_up(&tenancy, events, async |vm| {
            vm.instance.dir.create_disk(&image.disk).await?;
            vm.begin_tenancy(&tenancy, keeper).await?;
            vm.instance.domain.create(vm.pinning()(&xml), false).await?;
            vm.find_qemu()?;
            vm.run_confined(&tenancy).await?;
            vm.instance.guest().await?.booted().await
        })
        .await?;
        Ok(vm)
    }
}
