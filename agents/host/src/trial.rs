//! `--probe`: boots an image that is not on offer yet, beside an agent that may be running.

use std::path::Path;

use tokio::time::Instant;

use crate::agent_disk::AgentDisk;
use crate::config::Config;
use crate::hypervisor::Hypervisor;
use crate::images::{self, ImageError};
use crate::vm::{self, VmDir, VmError};
use crate::{accelerator, files};

#[derive(Debug, thiserror::Error)]
pub(crate) enum TrialError {
    #[error("this host's configuration has no [vms] table")]
    NoVms,
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error(transparent)]
    File(#[from] files::FileError),
    #[error("the guest did not start: {0}")]
    Vm(#[from] VmError),
}

/// Says how the guest ran and how long it took to answer.
pub(crate) async fn boot(config: Config, image: &Path) -> Result<String, TrialError> {
    let (settings, image) = (config.relay_settings(), images::read(image)?);
    let host = Hypervisor::new(config.vms.ok_or(TrialError::NoVms)?, &settings, config.node_agent)?;
    // Among the VMs, where the next agent collects it if this process is killed.
    let disks = host.vms_dir().join(format!("agent-{}", std::process::id()));
    let agent_disk = AgentDisk::current(&host.node_agent, &disks, None)?;
    let outcome = async {
        let qemu_version = host.libvirt.qemu_version().await?;
        let accelerator = accelerator::choose(&host, &image, &agent_disk, qemu_version).await?;
        let began = Instant::now();
        vm::probe(&host, &image, &agent_disk, accelerator).await?;
        Ok::<_, VmError>(format!(
            "the guest answered after {:.1?} with {accelerator}",
            began.elapsed()
        ))
    }
    .await;
    VmDir::at(disks).remove().await;
    Ok(outcome?)
}
