//! One VM's life, driven by one task.
//!
//! ```text
//!        Obtain: clone, bind        Shelve: wipe, pause          Shelve: save
//! (new) --------------------> Bound --------------------> Paused -------------> Saved
//!                               ^                           |                     |
//!                               +--- Obtain: resume, bind --+------- restore -----+
//! ```
//!
//! While it is bound, a resumable job's VM also goes through the stages of the `saving` module.
//! `Destroy` or any failure, in or between these phases, removes the VM.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, timeout};
use topcluster_model::{VmId, VmLoss};
use topcluster_protocol::allocation::Signalling;
use topcluster_protocol::guest::{GuestToHost, HostToGuest};
use topcluster_protocol::node::NodeOrder;
use topcluster_protocol::ticks;
use topcluster_relay::{VmCommand, VmEvent, VmEvents, VmPort};

use super::confinement::CHECK_INTERVAL;
use super::dir::VmDir;
use super::domain_logs::DomainLogs;
use super::error::VmError;
use super::failed::{CONSOLE, DISK, DOMAIN_LOG, Failed};
use super::pool::next;
use super::record::{Phase, Stage, Tenancy};
use super::state::Vm;
use super::{console, key_disk, known_hosts};
use crate::checkpoints::CheckpointError;
use crate::hypervisor::Hypervisor;

const USAGE_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) async fn drive(host: Arc<Hypervisor>, id: VmId, mut vm: Option<Vm>, port: VmPort) {
    let VmPort { mut commands, destroy, events } = port;
    let log = VmDir::at(host.vms_dir().join(id.to_string())).console_log();
    let end = tokio::select! {
        biased;
        order = destroy => match order {
            Ok(cause) => Ok(cause),
            // The agent is stopping, and its successor takes the VM over.
            Err(_) => return,
        },
        Err(error) = run(host, id, &mut vm, &mut commands, &events) => Err(error),
        never = console::forward(log, &events) => match never {},
    };
    let end = match (end, &vm) {
        // Nothing is wrong with the VM, so its console and disk are not kept.
        (Err(VmError::Owner(error)), _) => Ok(VmLoss::Failed(error.to_string())),
        (Err(error), Some(vm)) => vm.loss_caused_by_allocation().await.ok_or(error),
        (end, _) => end,
    };
    let console = match vm {
        Some(vm) => {
            vm.report_usage(&events);
            vm.remove(end.is_err(), &events).await
        }
        None => String::new(),
    };
    match &end {
        Ok(cause) => tracing::info!("VM {id} is gone: {cause}"),
        Err(error) => tracing::warn!("VM {id} is gone: {error}{console}"),
    }
    events.gone(end.unwrap_or_else(|error| match error {
        VmError::BootTimedOut => VmLoss::BootTimedOut,
        VmError::HeartbeatLost => VmLoss::HeartbeatLost,
        VmError::Checkpoint(CheckpointError::Storage(reason)) => VmLoss::BadCheckpoint(reason),
        error => VmLoss::Failed(format!("{error}{console}")),
    }));
}

async fn run(
    host: Arc<Hypervisor>,
    id: VmId,
    slot: &mut Option<Vm>,
    commands: &mut Receiver<VmCommand>,
    events: &VmEvents,
) -> Result<Infallible, VmError> {
    let vm = match slot {
        Some(survivor) => survivor.take_over(events).await.and(Ok(survivor))?,
        None => loop {
            if let VmCommand::Obtain { order, keeper } = next(commands).await {
                let tenancy = Tenancy::of(*order).await?;
                break Vm::create(host, id, slot, tenancy, keeper, events).await?;
            }
        },
    };
    let mut first_order = None;
    loop {
        match vm.record.phase.clone() {
            Phase::Bound(tenancy) if vm.record.saves.is_still() => {
                first_order = vm.stand_still(&tenancy, commands, events).await?;
            }
            Phase::Bound(tenancy) => {
                vm.serve(&tenancy, first_order.take(), commands, events).await?
            }
            Phase::Paused | Phase::Saved => vm.wait_in_pool(commands, events).await?,
        }
    }
}

async fn first_or_next(
    first: &mut Option<NodeOrder>,
    commands: &mut Receiver<VmCommand>,
) -> VmCommand {
    match first.take() {
        Some(order) => VmCommand::Order(order),
        None => next(commands).await,
    }
}

impl Vm {
    async fn take_over(&mut self, events: &VmEvents) -> Result<(), VmError> {
        let Phase::Bound(tenancy) = self.record.phase.clone() else { return Ok(()) };
        match self.record.saves.stage.clone() {
            _ if self.record.is_changing => return Err(VmError::Interrupted),
            Stage::Loading => return Err(VmError::Interrupted),
            Stage::Saving => {
                return self.conclude_save(Err(VmError::Interrupted), &tenancy, events).await;
            }
            Stage::Tried(report) if report.outcome.is_ok() => {
                events.send(VmEvent::Saved(report)).await
            }
            Stage::Loaded => {}
            Stage::Open | Stage::Tried(_) => {
                // The last agent may have ended as it was about to let the guest run on.
                self.record.confinement.is_suspended |= tenancy.order.resumable.is_some();
                self.bring_up(&tenancy, events, async |vm| vm.follow_keeper().await.map(drop))
                    .await?;
            }
        }
        events.send(VmEvent::Relinked).await;
        Ok(())
    }

    async fn serve(
        &mut self,
        tenancy @ Tenancy { order, .. }: &Tenancy,
        mut first_order: Option<NodeOrder>,
        commands: &mut Receiver<VmCommand>,
        events: &VmEvents,
    ) -> Result<(), VmError> {
        let node = order.node;
        let outgoing = self.instance.guest().await?.outgoing.clone();
        let (mut heard, mut unsent, mut has_filled) = (Instant::now(), None, false);
        let (mut checks, mut usage_reports) = (ticks(CHECK_INTERVAL), ticks(USAGE_INTERVAL));
        let tier = loop {
            if self.is_due() && first_order.is_none() && unsent.is_none() {
                return self.save(tenancy, events).await;
            }
            let time_left = order.heartbeat_grace.saturating_sub(heard.elapsed());
            let guest = self.instance.guest().await?;
            tokio::select! {
                Ok(room) = outgoing.reserve(), if unsent.is_some() => {
                    if let Some(order) = unsent.take() {
                        room.send(HostToGuest::Order(order));
                    }
                }
                command = first_or_next(&mut first_order, commands), if unsent.is_none() => match command {
                    VmCommand::Plan(plan) => self.follow_plan(plan, tenancy, events).await?,
                    VmCommand::Order(NodeOrder::Signal(Signalling::Save(cause))) => {
                        self.record.saves.alarm.get_or_insert(cause);
                    }
                    VmCommand::Order(mut order) => {
                        match &mut order {
                            NodeOrder::Join(it) => key_disk::load(&self.instance.dir.key_disk(), it)?,
                            NodeOrder::Launch(it) => it.known_hosts = known_hosts::look_up(it).await,
                            _ => {}
                        }
                        self.open_network_for(&mut order, tenancy).await?;
                        unsent = Some(order);
                    }
                    VmCommand::Obtain { .. } => events.send(self.readiness(node)).await,
                    // The guest's own word that it is clean would be worth nothing.
                    VmCommand::Shelve(_) if order.root => return Err(VmError::Rooted),
                    VmCommand::Shelve(tier) => break tier,
                },
                _ = checks.tick() => heard += self.follow_keeper().await?,
                _ = usage_reports.tick() => self.report_usage(events),
                message = timeout(time_left, guest.next()) => {
                    match message.map_err(|_| VmError::HeartbeatLost)?? {
                        GuestToHost::Report(report) => {
                            events.send(VmEvent::Report { node, report }).await;
                        }
                        GuestToHost::DiskFilled if !has_filled => {
                            has_filled = true;
                            self.report_usage(events);
                        }
                        // Binding a restarted agent again would run the payload twice.
                        GuestToHost::Booted => return Err(VmError::Restarted),
                        _ => {}
                    }
                    heard = Instant::now();
                }
            }
        };
        self.enter_pool(tier, node, events).await
    }

    async fn remove(mut self, has_failed: bool, events: &VmEvents) -> String {
        self.kill();
        self.instance.stop().await;
        let (dir, mut tail) = (&self.instance.dir, String::new());
        let (log, domain_log) = (dir.console_log(), dir.domain_log());
        DomainLogs::of_this_host().remove(&self.record.name, has_failed.then_some(&domain_log));
        if has_failed {
            tail = console::tail(&log);
            events.send_last(VmEvent::Console(console::end(&log)));
            let failed = Failed::new(&self.host.state_dir, self.host.config().keep_failed_disks);
            for (file, kind) in [(log, CONSOLE), (domain_log, DOMAIN_LOG), (dir.disk(), DISK)] {
                if let Err(error) = failed.keep(&file, self.record.id, kind) {
                    tracing::warn!("{error}");
                }
            }
        }
        self.instance.dir.remove().await;
        tail
    }
}
