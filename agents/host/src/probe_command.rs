//! `--probe`: boots an image that is not on offer yet, beside an agent that may be running.

use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;
use topcluster_machine::FileError;
use topcluster_revisions::{ManifestError, read_manifest};

use crate::accelerator;
use crate::agent_disk::AgentDisk;
use crate::config::Config;
use crate::hypervisor::Hypervisor;
use crate::vm::{self, VmDir, VmError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProbeError {
    #[error("this host runs no VMs: it lacks libvirt, or its configuration turns them off")]
    NoVms,
    #[error(transparent)]
    Image(#[from] ManifestError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the guest did not start: {0}")]
    Vm(#[from] VmError),
}

pub(crate) async fn run(config: Config, image: &Path) -> Result<String, ProbeError> {
    let (settings, image) = (config.relay_settings(), read_manifest(image)?.manifest());
    let host = Hypervisor::new(config.vms.ok_or(ProbeError::NoVms)?, &settings, config.node_agent)?;
    // The disk lies among the VMs, so the next agent removes it if this process is killed.
    let disks = host.vms_dir().join(format!("agent-{}", std::process::id()));
    let agent_disk = AgentDisk::current(&host.node_agent, &disks, None)?;
    let outcome = async {
        let qemu_version = host.libvirt.qemu_version().await?;
        let accelerator = accelerator::choose(&host, &image, &agent_disk, qemu_version).await?;
        let began = Instant::now();
        vm::probe(&host, &image, &agent_disk, accelerator, Duration::ZERO).await?;
        Ok::<_, VmError>((accelerator, began.elapsed()))
    }
    .await;
    VmDir::at(disks).remove().await;
    let (accelerator, boot_time) = outcome?;
    Ok(format!("the guest answered after {boot_time:.1?} with {accelerator}"))
}
