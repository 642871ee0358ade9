//! Saving a resumable job's VM, and keeping it still for as long as its checkpoint may count.
//!
//! ```text
//!                 Launch         its time, or the scheduler's signal
//! Loading -> Loaded ----> Open ------------------------------------> Saving -> Tried
//!                           ^                                                    |
//!                           +------------------ a later round -------------------+
//! ```
//!
//! A job's VMs need not stop at the same instant. None runs after it was saved, so to the others
//! it is a machine whose packets are late.

use std::time::{Duration, SystemTime};

use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep};
use topcluster_machine::FileError;
use topcluster_model::{SaveId, SavePlan, SaveReport, SavedVm};
use topcluster_protocol::node::NodeOrder;
use topcluster_relay::{VmCommand, VmEvent, VmEvents};

use super::error::VmError;
use super::guest::random;
use super::record::{Stage, Tenancy};
use super::state::Vm;
use crate::checkpoints::{CheckpointError, Parts, Pipe, Progress, Task, Transfer};

/// For the worker to say why libvirt could not write to it.
const EXPLANATION_TIME: Duration = Duration::from_millis(200);
/// The times of shared files come from their server's clock.
const CLOCK_SKEW: Duration = Duration::from_secs(2);

impl Vm {
    pub(super) fn enter_stage(&mut self, stage: Stage) -> Result<(), FileError> {
        self.record.saves.stage = stage;
        self.instance.dir.store(&self.record)
    }

    pub(super) fn parts(
        &self,
        tenancy: &Tenancy,
        save: SaveId,
        key: String,
        is_uefi: bool,
    ) -> Parts {
        let (dir, resumable) = (&self.instance.dir, tenancy.order.resumable.as_ref());
        let directory = resumable.map(|it| it.directory.clone()).unwrap_or_default();
        let of_script = resumable.filter(|_| tenancy.order.node.rank == 0);
        Parts {
            file: save
                .stem(&tenancy.owner.home.join(directory), tenancy.order.node.rank)
                .with_extension("vm"),
            key,
            outputs: of_script.map(|it| it.outputs.clone()).unwrap_or_default(),
            images: self.record.images.clone(),
            own_files: [dir.disk()]
                .into_iter()
                .chain(is_uefi.then(|| dir.firmware_variables()))
                .collect(),
            pipe: dir.pipe(),
        }
    }

    /// A repeat is answered with the round's outcome, if there is one.
    pub(super) async fn follow_plan(
        &mut self,
        SavePlan { round, after }: SavePlan,
        tenancy: &Tenancy,
        events: &VmEvents,
    ) -> Result<(), VmError> {
        let saves = &mut self.record.saves;
        if Some(round) < saves.round {
            return Ok(());
        }
        let was_still = saves.is_still();
        saves.round = Some(round);
        saves.due = after.and_then(|after| SystemTime::now().checked_add(after));
        match &saves.stage {
            Stage::Tried(report) if report.round == round => {
                events.send(VmEvent::Saved(report.clone())).await
            }
            Stage::Tried(_) => {
                // The master says when to try again.
                saves.alarm = None;
                self.enter_stage(Stage::Open)?;
                if was_still {
                    self.thaw(tenancy, events).await?;
                }
            }
            _ => self.instance.dir.store(&self.record)?,
        }
        Ok(())
    }

    pub(super) fn is_due(&self) -> bool {
        let saves = &self.record.saves;
        let is_time =
            saves.alarm.is_some() || saves.due.is_some_and(|due| due <= SystemTime::now());
        is_time && saves.round.is_some() && saves.stage == Stage::Open
    }

    /// If that fails, the job runs on as if nothing had happened.
    pub(super) async fn save(
        &mut self,
        tenancy: &Tenancy,
        events: &VmEvents,
    ) -> Result<(), VmError> {
        self.enter_stage(Stage::Saving)?;
        let outcome = self.write_out(tenancy).await;
        self.report_usage(events);
        self.conclude_save(outcome, tenancy, events).await
    }

    pub(super) async fn conclude_save(
        &mut self,
        outcome: Result<SavedVm, VmError>,
        tenancy: &Tenancy,
        events: &VmEvents,
    ) -> Result<(), VmError> {
        let (name, saves) = (&self.record.name, &self.record.saves);
        match &outcome {
            Ok(saved) => tracing::info!("{name} is saved after {:.3?}", saved.took),
            Err(error) => tracing::warn!("{name} cannot be saved: {error}"),
        }
        let report = Box::new(SaveReport {
            node: tenancy.order.node,
            round: saves.round.unwrap_or_default(),
            cause: saves.alarm,
            outcome: outcome.map_err(|error| error.to_string()),
        });
        self.enter_stage(Stage::Tried(report.clone()))?;
        events.send(VmEvent::Saved(report)).await;
        if self.record.saves.is_still() { Ok(()) } else { self.thaw(tenancy, events).await }
    }

    async fn write_out(&mut self, tenancy: &Tenancy) -> Result<SavedVm, VmError> {
        let (began, order, key) = (Instant::now(), &tenancy.order, hex::encode(random::<32>()?));
        let round = self.record.saves.round.unwrap_or_default();
        let save = SaveId { attempt: order.node.attempt.number, round };
        let mut pipe =
            Pipe::make(self.instance.dir.pipe(), false).map_err(CheckpointError::from)?;
        let parts =
            self.parts(tenancy, save, key.clone(), self.instance.dir.firmware_variables().exists());
        let mut transfer = Transfer::begin(&tenancy.owner, &Task::Save(parts)).await?;
        transfer.next().await?;

        let files = self.instance.guest().await?.freeze(save, order.heartbeat_grace).await?;
        // QEMU writes out its disk's tables as it pauses.
        self.instance.domain.pause().await?;
        let paused = SystemTime::now();
        transfer.go_on().await?;
        transfer.next().await?;

        let mut dumped = std::pin::pin!(self.instance.domain.dump(pipe.path.clone()));
        let mut written = std::pin::pin!(async {
            // With no reader left, libvirt learns of a worker that has failed.
            transfer.next().await.inspect_err(|_| pipe.hand_over())
        });
        let done = tokio::select! {
            done = &mut written => {
                let dumped = dumped.await;
                done.map_err(VmError::from).and_then(|done| Ok(dumped.map(|()| done)?))?
            }
            dumped = &mut dumped => match dumped {
                Ok(()) => written.await?,
                Err(error) => tokio::select! {
                    Err(cause) = written => return Err(cause.into()),
                    () = sleep(EXPLANATION_TIME) => return Err(error.into()),
                },
            },
        };
        let bytes = if let Progress::Done { bytes } = done { bytes } else { 0 };
        Ok(SavedVm {
            key,
            files,
            booted_as: self.record.booted_as(),
            size_mib: bytes.div_ceil(1 << 20),
            took: began.elapsed(),
            stopped: SystemTime::now().min(paused + CLOCK_SKEW),
        })
    }

    /// Messages were lost meanwhile, so the master is made to repeat its orders.
    async fn thaw(&mut self, tenancy: &Tenancy, events: &VmEvents) -> Result<(), VmError> {
        self.bring_up(tenancy, events, async |vm| Ok(vm.instance.domain.resume().await?)).await?;
        events.send(VmEvent::Relinked).await;
        Ok(())
    }

    /// Takes one command while the guest stands still. Returns an order that the guest must get.
    pub(super) async fn stand_still(
        &mut self,
        tenancy: &Tenancy,
        commands: &mut Receiver<VmCommand>,
        events: &VmEvents,
    ) -> Result<Option<NodeOrder>, VmError> {
        let is_loaded = self.record.saves.stage == Stage::Loaded;
        let command = tokio::select! {
            Some(command) = commands.recv() => command,
            heard = async { self.instance.guest().await?.next().await } => return heard.map(|_| None),
        };
        match command {
            VmCommand::Obtain { .. } => events.send(self.readiness(tenancy.order.node)).await,
            VmCommand::Plan(plan) => self.follow_plan(plan, tenancy, events).await?,
            VmCommand::Order(mut order @ NodeOrder::Launch(_)) if is_loaded => {
                // Its peers must be within reach from its first packet.
                self.open_network_for(&mut order, tenancy).await?;
                self.enter_stage(Stage::Open)?;
                self.bring_up(tenancy, events, async |vm| Ok(vm.instance.domain.resume().await?))
                    .await?;
                return Ok(Some(order));
            }
            // The master has given the checkpoint up, and the job is to end in good order.
            VmCommand::Order(order @ NodeOrder::Finish) => {
                self.record.saves.round = None;
                self.enter_stage(Stage::Open)?;
                self.thaw(tenancy, events).await?;
                return Ok(Some(order));
            }
            VmCommand::Order(_) | VmCommand::Shelve(_) => {}
        }
        Ok(None)
    }
}
