//! A domain with its files and sockets, whatever it is used for.

use std::time::Duration;

use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use topcluster_machine::OnFile;
use topcluster_model::VmUsage;
use topcluster_protocol::guest::{Boot, ImageManifest};
use topcluster_protocol::host::Accelerator;

use super::board::Board;
use super::console;
use super::dir::VmDir;
use super::domain_logs::DomainLogs;
use super::domain_xml::DomainSpec;
use super::error::VmError;
use super::guest::{Guest, random};
use crate::agent_disk::AgentDisk;
use crate::hypervisor::Hypervisor;
use crate::libvirt::Domain;

pub(super) struct Instance {
    pub(super) dir: VmDir,
    pub(super) domain: Domain,
    guest: Option<Guest>,
    console: JoinSet<()>,
}

impl Instance {
    pub(super) fn new(host: &Hypervisor, dir: VmDir, uuid: &str) -> Self {
        Self { dir, domain: host.libvirt.domain(uuid), guest: None, console: JoinSet::new() }
    }

    pub(super) async fn guest(&mut self) -> Result<&mut Guest, VmError> {
        let guest = match self.guest.take() {
            Some(guest) => guest,
            None => {
                let (console, port) = (self.dir.console(), self.dir.port());
                let console = UnixStream::connect(&console).await.on("reach QEMU at", &console)?;
                self.console.spawn(console::record(console, self.dir.console_log()));
                Guest::new(UnixStream::connect(&port).await.on("reach QEMU at", &port)?)
            }
        };
        Ok(self.guest.insert(guest))
    }

    pub(super) fn shortages(&self) -> VmUsage {
        self.guest.as_ref().map(|guest| guest.shortages).unwrap_or_default()
    }

    /// Call this once QEMU has ended. Afterwards the console's log is complete.
    pub(super) async fn disconnect(&mut self) {
        self.guest = None;
        let _ = timeout(Duration::from_secs(1), self.console.join_next()).await;
        self.console.shutdown().await;
    }

    pub(super) async fn stop(&mut self) {
        self.domain.destroy().await;
        self.disconnect().await;
    }
}

pub(super) fn new_uuid() -> Result<String, VmError> {
    let bytes = random::<16>()?;
    // This is libvirt's format, so that the two can be compared.
    Ok([0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])).join("-"))
}

/// Boots a guest without a network until its agent answers, and removes it again. It gets the time
/// that such an image needs on an idle host, or `patience` if that is longer.
pub(crate) async fn probe(
    host: &Hypervisor,
    image: &ImageManifest,
    agent_disk: &AgentDisk,
    accelerator: Accelerator,
    patience: Duration,
) -> Result<(), VmError> {
    let (memory_mib, seconds) = match (&image.boot, accelerator) {
        (Boot::Kernel { .. }, Accelerator::Kvm) => (256, 10),
        (Boot::Kernel { .. }, Accelerator::Tcg) => (256, 120),
        (Boot::Disk { .. }, Accelerator::Kvm) => (1024, 90),
        (Boot::Disk { .. }, Accelerator::Tcg) => (1024, 600),
    };
    let uuid = new_uuid()?;
    let dir = VmDir::at(host.vms_dir().join(format!("probe-{uuid:.8}")));
    let domain = DomainSpec {
        name: &format!("topcluster-probe-{uuid}"),
        uuid: &uuid,
        mark: &host.mark,
        board: &Board::plain(memory_mib),
        added_mib: &[],
        has_topoext: false,
        accelerator,
        image,
        dir: &dir,
        interface: None,
        has_own_image: false,
        hardware: None,
    };
    let mut instance = Instance::new(host, dir.clone(), &uuid);
    let result = async {
        dir.create(&agent_disk.path)?;
        dir.create_disk(&image.disk).await?;
        instance.domain.create(domain.xml(), true).await?;
        instance.guest().await?;
        instance.domain.resume().await?;
        let guest = instance.guest().await?;
        let answers = async {
            guest.booted().await?;
            guest.bind("probe", None, None, None).await
        };
        timeout(patience.max(Duration::from_secs(seconds)), answers)
            .await
            .map_err(|_| VmError::BootTimedOut)?
    }
    .await;
    instance.stop().await;
    DomainLogs::of_this_host().remove(domain.name, None);
    let tail = console::tail(&dir.console_log());
    dir.remove().await;
    result.map_err(|error| VmError::Probe(Box::new(error), tail))
}
