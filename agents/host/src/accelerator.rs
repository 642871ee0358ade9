//! Whether KVM works. On some nested hosts libvirt offers it and a guest never boots, so the only
//! test is a boot.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use topcluster_machine::{FileError, OnFile};
use topcluster_protocol::guest::ImageManifest;
use topcluster_protocol::host::Accelerator;

use crate::agent_disk::AgentDisk;
use crate::config::VmConfig;
use crate::files;
use crate::hypervisor::Hypervisor;
use crate::vm::{self, VmError};

const FORMAT: u32 = 1;

/// Results are keyed by what they depend on, so that different hosts can share the file.
#[derive(Serialize, Deserialize)]
struct Cache {
    format: u32,
    results: BTreeMap<String, Accelerator>,
}

pub(crate) async fn choose(
    host: &Hypervisor,
    image: &ImageManifest,
    agent_disk: &AgentDisk,
    qemu_version: u32,
) -> Result<Accelerator, VmError> {
    if let Some(accelerator) = host.config().fixed_accelerator() {
        return Ok(accelerator);
    }
    let cache = &cache_path(&host.config(), &host.state_dir);
    let boot = |accelerator| vm::probe(host, image, agent_disk, accelerator, Duration::ZERO);
    cached_or(cache, cache_key(qemu_version), async {
        tracing::info!("booting a guest to see whether KVM works");
        let Err(error) = boot(Accelerator::Kvm).await else {
            return Ok(Accelerator::Kvm);
        };
        tracing::warn!("a guest does not boot with KVM: {error}");
        // A broken image must not be remembered as a broken KVM.
        boot(Accelerator::Tcg).await.and(Ok(Accelerator::Tcg))
    })
    .await
}

pub(crate) fn cache_path(config: &VmConfig, state_dir: &Path) -> PathBuf {
    config.probe_memory.clone().unwrap_or_else(|| state_dir.join("accelerator.json"))
}

pub(crate) fn cached(cache: &Path, qemu_version: u32) -> Option<Accelerator> {
    results(cache).remove(&cache_key(qemu_version))
}

fn results(path: &Path) -> BTreeMap<String, Accelerator> {
    let stored = serde_json::from_slice::<Cache>(&std::fs::read(path).unwrap_or_default());
    let stored = stored.ok().filter(|cache| cache.format == FORMAT);
    stored.map(|cache| cache.results).unwrap_or_default()
}

fn cache_key(qemu_version: u32) -> String {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let cpu = topcluster_machine::this_machine().microarchitecture;
    let device = std::fs::metadata("/dev/kvm")
        .map_or("absent".into(), |kvm| format!("{:o} of group {}", kvm.mode(), kvm.gid()));
    format!("Linux {}, {cpu}, QEMU {qemu_version}, /dev/kvm {device}", kernel.trim())
}

async fn cached_or(
    path: &Path,
    key: String,
    probe: impl Future<Output = Result<Accelerator, VmError>>,
) -> Result<Accelerator, VmError> {
    let lock_path = path.with_extension("lock");
    let _lock = spawn_blocking(move || lock(&lock_path)).await??;
    let mut results = results(path);
    if let Some(accelerator) = results.get(&key) {
        return Ok(*accelerator);
    }
    let accelerator = probe.await?;
    results.insert(key, accelerator);
    let text = serde_json::to_vec_pretty(&Cache { format: FORMAT, results });
    files::replace(path, &text.on("write", path)?)?;
    Ok(accelerator)
}

fn lock(path: &Path) -> Result<File, FileError> {
    path.parent().map(std::fs::create_dir_all).transpose().on("create", path)?;
    let file = files::private_file().open(path).on("create", path)?;
    file.lock().on("lock", path).and(Ok(file))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn like_hosts_probe_once_and_a_failed_probe_is_not_remembered() {
        let directory = tempfile::tempdir().unwrap();
        let (path, probes) = (directory.path().join("accelerator.json"), Cell::new(0));
        let ask = |key: &str| {
            cached_or(&path, key.into(), async {
                probes.set(probes.get() + 1);
                tokio::task::yield_now().await;
                Ok(Accelerator::Tcg)
            })
        };
        assert!(cached_or(&path, "a".into(), async { Err(VmError::Stopped) }).await.is_err());
        let (first, second) = tokio::join!(ask("a"), ask("a"));
        assert_eq!([first.unwrap(), second.unwrap()], [Accelerator::Tcg; 2]);
        assert_eq!(probes.get(), 1);
        ask("another kernel").await.unwrap();
        assert_eq!(probes.get(), 2);
    }
}
