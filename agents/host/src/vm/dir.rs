//! One VM's files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use topcluster_machine::{FileError, OnFile};

use super::error::VmError;
use super::record::{Phase, Record};
use crate::{durable, files};

#[derive(Clone)]
pub(crate) struct VmDir(PathBuf);

impl VmDir {
    pub(crate) fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub(super) fn disk(&self) -> PathBuf {
        self.0.join("disk.qcow2")
    }

    pub(crate) fn agent_disk(&self) -> PathBuf {
        self.0.join("agent.tar")
    }

    pub(crate) fn key_disk(&self) -> PathBuf {
        self.0.join("keys.raw")
    }

    pub(crate) fn own_image(&self) -> PathBuf {
        self.0.join("image.raw")
    }

    pub(super) fn router_settings(&self) -> PathBuf {
        self.0.join("router")
    }

    pub(crate) fn port(&self) -> PathBuf {
        self.0.join("agent.sock")
    }

    pub(crate) fn console(&self) -> PathBuf {
        self.0.join("console.sock")
    }

    pub(crate) fn firmware_variables(&self) -> PathBuf {
        self.0.join("uefi.fd")
    }

    pub(super) fn console_log(&self) -> PathBuf {
        self.0.join("console.log")
    }

    /// Where libvirt's log is copied if the VM has failed.
    pub(super) fn domain_log(&self) -> PathBuf {
        self.0.join("qemu.log")
    }

    pub(super) fn pipe(&self) -> PathBuf {
        self.0.join("memory.pipe")
    }

    pub(super) fn memory(&self) -> PathBuf {
        self.0.join("memory")
    }

    /// Where a clean state is written.
    pub(super) fn draft(&self) -> PathBuf {
        self.0.join("clean")
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    fn hidden_image(&self) -> PathBuf {
        self.0.join("image.hidden")
    }

    /// Puts a disk of no size in its place.
    pub(super) fn hide_own_image(&self) -> Result<(), FileError> {
        let path = self.own_image();
        fs::rename(&path, self.hidden_image()).and_then(|()| fs::write(&path, "")).on("hide", &path)
    }

    pub(super) fn reveal_own_image(&self) -> Result<(), FileError> {
        fs::rename(self.hidden_image(), self.own_image()).on("replace", &self.own_image())
    }

    fn record(&self) -> PathBuf {
        self.0.join("vm.json")
    }

    /// Makes all but the VM's own disk.
    pub(super) fn create(&self, agent_disk: &Path) -> Result<(), FileError> {
        files::make_passable_dir(&self.0)?;
        fs::hard_link(agent_disk, self.agent_disk()).on("link to", agent_disk)?;
        super::key_disk::blank(&self.key_disk()).map(drop)
    }

    pub(super) async fn create_disk(&self, base: &Path) -> Result<(), VmError> {
        // qemu-img keeps the mode of a file that exists.
        files::private_file().open(self.disk()).on("create", &self.disk())?;
        let mut command = tokio::process::Command::new("qemu-img");
        command.args(["create", "-q", "-f", "qcow2", "-F", "qcow2", "-b"]).arg(base);
        let output = command.arg(self.disk()).stdin(Stdio::null()).kill_on_drop(true).output();
        let output = output.await.on("run", Path::new("qemu-img"))?;
        if output.status.success() {
            return Ok(());
        }
        Err(VmError::Overlay(String::from_utf8_lossy(&output.stderr).trim().into()))
    }

    pub(super) fn store(&self, record: &Record) -> Result<(), FileError> {
        let path = self.record();
        files::replace(&path, &serde_json::to_vec(record).on("write", &path)?)
    }

    pub(super) fn load(&self, boot_id: &str) -> Option<Record> {
        let record: Record = serde_json::from_slice(&fs::read(self.record()).ok()?).ok()?;
        if record.phase != Phase::Saved {
            // The last agent may have ended between a restore and this removal.
            let _ = fs::remove_file(self.memory());
        }
        let is_whole = match record.phase {
            Phase::Saved if !self.memory().exists() => false,
            Phase::Saved if durable::is_marked(&self.0) => true,
            _ => record.boot_id == boot_id,
        };
        let record = Record { boot_id: boot_id.into(), ..record };
        (record.format == Record::FORMAT && is_whole).then_some(record)
    }

    /// What counts against the pool's budget, if the VM is in the pool. Changes nothing.
    pub(crate) fn pooled_files(&self) -> Option<[PathBuf; 2]> {
        let record: Record = serde_json::from_slice(&fs::read(self.record()).ok()?).ok()?;
        matches!(record.phase, Phase::Paused | Phase::Saved).then(|| [self.disk(), self.memory()])
    }

    pub(super) fn disk_mib(&self) -> u64 {
        let blocks = |path: PathBuf| path.metadata().map_or(0, |file| file.blocks());
        (blocks(self.disk()) + blocks(self.memory())).div_ceil(2048)
    }

    pub(crate) async fn remove(&self) {
        // The record goes first, so that a half-removed VM is not taken over.
        let _ = fs::remove_file(self.record());
        match tokio::fs::remove_dir_all(&self.0).await {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                tracing::warn!("cannot remove {}: {error}", self.0.display());
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_vm_counts_only_with_its_memory_and_after_a_reboot_only_if_synced() {
        let directory = tempfile::tempdir().unwrap();
        let dir = VmDir::at(directory.path().into());
        let stored = r#"{"format":1,"boot_id":"first","id":7,"name":"site-vm7","uuid":"u",
            "cores":2,"address":"10.77.1.10","phase":"saved"}"#;
        fs::write(dir.record(), stored).unwrap();
        assert_eq!(dir.load("first"), None);
        fs::write(dir.memory(), "").unwrap();
        assert_eq!(dir.load("first").unwrap().id, topcluster_model::VmId(7));
        assert_eq!(dir.load("second"), None);
        durable::mark(dir.path()).unwrap();
        assert_eq!(dir.load("second").unwrap().boot_id, "second");

        fs::write(dir.record(), stored.replace("saved", "paused")).unwrap();
        assert_eq!(dir.load("second"), None);
        assert_eq!(dir.load("first").unwrap().phase, Phase::Paused);
        assert!(!dir.memory().exists());
    }
}
