//! Saves a guest that has just booted as a clean state, and makes a new VM from such a state.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use tokio::task::spawn_blocking;
use topcluster_machine::{FileError, OnFile};

use super::error::VmError;
use super::state::Vm;
use crate::checkpoints::Pipe;
use crate::clean_states::CleanState;

/// More than a pipe holds, so that QEMU is reading once this much has been written.
const FIRST_BYTES: u64 = 2 << 20;

impl Vm {
    /// Leaves the guest paused.
    pub(super) async fn keep_clean(&mut self, state: &CleanState) -> Result<(), VmError> {
        // What the boot has left in free pages would have to be loaded for every clone.
        self.instance.guest().await?.release().await?;
        let (dir, domain) = (&self.instance.dir, &self.instance.domain);
        let draft = CleanState::at(dir.draft());
        // QEMU writes out its disk's tables as it pauses.
        domain.pause().await?;
        let keep = async {
            draft.create()?;
            domain.dump(draft.memory()).await?;
            copy_disks([dir.disk(), dir.firmware_variables()], disks_of(&draft)).await?;
            Ok(self.host.clean_states.publish(&draft, state)?)
        };
        keep.await.inspect_err(|_| draft.remove())
    }

    /// Leaves the guest paused. It has this VM's devices, but the first VM's identity until it is bound.
    pub(super) async fn clone_of(&mut self, state: &CleanState, xml: &str) -> Result<(), VmError> {
        let (dir, source) = (&self.instance.dir, state.memory());
        let mut memory = File::open(&source).on("read", &source)?;
        copy_disks(disks_of(state), [dir.disk(), dir.firmware_variables()]).await?;
        let path = dir.pipe();
        let mut pipe = Pipe::make(path.clone(), true).on("create", &path)?;
        let xml = self.pinning().apply(xml);
        let loaded = self.instance.domain.load(path.clone());
        let feed = async {
            let mut sink = File::options().write(true).open(&path).on("write", &path)?;
            let qemu = self.await_reader(&mut pipe, &xml).await.on("write", &path)?;
            let cgroups = self.record.confinement.cgroups.clone();
            // If QEMU stops reading, libvirt says why.
            let _ = spawn_blocking(move || {
                io::copy(&mut memory.by_ref().take(FIRST_BYTES), &mut sink)?;
                // Memory is charged where it is first touched. If this fails, so does `confine`.
                let _ = cgroups.admit(qemu);
                io::copy(&mut memory, &mut sink)
            })
            .await;
            std::future::pending::<Result<(), FileError>>().await
        };
        tokio::select! {
            biased;
            fed = feed => fed?,
            loaded = loaded => loaded?,
        }
        self.find_qemu()
    }
}

fn disks_of(state: &CleanState) -> [PathBuf; 2] {
    [state.disk(), state.firmware_variables()]
}

/// Only a UEFI guest has the second.
async fn copy_disks(from: [PathBuf; 2], to: [PathBuf; 2]) -> Result<(), VmError> {
    let copy = move || {
        let count = if from[1].exists() { 2 } else { 1 };
        let mut pairs = from.iter().zip(&to).take(count);
        pairs.try_for_each(|(from, to)| fs::copy(from, to).map(drop).on("copy", from))
    };
    Ok(spawn_blocking(copy).await??)
}
