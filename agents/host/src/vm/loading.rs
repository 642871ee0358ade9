//! A new VM from a checkpoint. Its domain is this host's own description of the master's order, so
//! the checkpoint has no say in its devices, paths or privileges.

use std::io;
use std::time::Duration;

use nix::unistd::Pid;
use tokio::time::{Instant, sleep, timeout};
use topcluster_protocol::checkpoint::Origin;

use super::error::VmError;
use super::record::{Stage, Tenancy};
use super::state::Vm;
use crate::checkpoints::{CheckpointError, Pipe, Progress, Task, Transfer};
use crate::process::Process;

const START_INTERVAL: Duration = Duration::from_millis(2);
const EXPLANATION_TIME: Duration = Duration::from_secs(1);

impl Vm {
    /// Leaves the guest paused, with its files open and locked again. No VM of the job runs before
    /// all have come that far.
    pub(super) async fn load(
        &mut self,
        tenancy: &Tenancy,
        origin: &Origin,
        (xml, is_uefi): (&str, bool),
        keeper: Option<Pid>,
    ) -> Result<(), VmError> {
        let began = Instant::now();
        let mut pipe = Pipe::make(self.instance.dir.pipe(), true).map_err(CheckpointError::from)?;
        let parts = self.parts(tenancy, origin.save, origin.vm.key.clone(), is_uefi);
        let mut transfer = Transfer::begin(&tenancy.owner, &Task::Load(parts)).await?;
        transfer.next().await?;
        self.begin_tenancy(tenancy, keeper).await?;
        // The file server has the job's locks now, so the next agent must be able to end it.
        self.enter_stage(Stage::Loading)?;

        let xml = self.pinning().apply(xml);
        let mut loaded = Box::pin(self.instance.domain.load(pipe.path.clone()));
        let fed = self.feed(&mut pipe, &xml, &mut transfer);
        // A damaged file makes QEMU fail too, and is the better explanation.
        tokio::select! {
            biased;
            fed = fed => match fed {
                Ok(()) => loaded.as_mut().await?,
                // QEMU closes the pipe if it refuses the state, and libvirt then says why.
                Err(error @ CheckpointError::Host(_)) => {
                    timeout(EXPLANATION_TIME, loaded.as_mut()).await.unwrap_or(Ok(()))?;
                    return Err(error.into());
                }
                Err(error) => return Err(error.into()),
            },
            early = &mut loaded => {
                match timeout(EXPLANATION_TIME, transfer.next()).await {
                    Ok(Err(error @ CheckpointError::Storage(_))) => return Err(error.into()),
                    _ => early?,
                }
            }
        }
        drop(loaded);

        self.find_qemu()?;
        self.confine(tenancy).await?;
        self.enter_stage(Stage::Loaded)?;
        tracing::info!("{} is loaded after {:.3?}", self.record.name, began.elapsed());
        Ok(())
    }

    /// Gives libvirt the description, and the pipe to the QEMU that it starts.
    pub(super) async fn await_reader(&self, pipe: &mut Pipe, xml: &str) -> io::Result<Pid> {
        pipe.describe(xml)?;
        loop {
            if let Some(qemu) = self.qemu().ok().flatten().and_then(Process::pid) {
                pipe.hand_over();
                return Ok(qemu);
            }
            if pipe.was_closed() {
                pipe.describe(xml)?;
            }
            sleep(START_INTERVAL).await;
        }
    }

    /// Gives libvirt the description, and then QEMU the memory.
    async fn feed(
        &self,
        pipe: &mut Pipe,
        xml: &str,
        transfer: &mut Transfer,
    ) -> Result<(), CheckpointError> {
        let qemu = self.await_reader(pipe, xml).await?;
        transfer.go_on().await?;
        while transfer.next().await? == Progress::Flowing {
            // Memory is charged where it is first touched. If this fails, so does `confine`.
            let _ = self.record.confinement.cgroups.admit(qemu);
        }
        Ok(())
    }
}
