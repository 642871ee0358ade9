//! Orders for hosts, in the words of the agents' protocol.

use std::time::Duration;

use topcluster_engine::{
    Allocation, AllocationId, AllocationState, Ending, Event, HostOrder, OUT_OF_MEMORY, Place,
    VmKind,
};
use topcluster_model::{SchedulerError, SchedulerKind, VmId};
use topcluster_protocol::checkpoint::{Origin, ResumableVm};
use topcluster_protocol::host::{MasterToHost, VmOrder, VmSpec};
use topcluster_protocol::node::{Enrolment, Failure, NodeOrder};
use topcluster_protocol::terminal::AdminShell;

use crate::{CommandError, Control, Effect, Outcome};

impl Control {
    /// Call it as soon as the order has been polled. Those that need the job's submission give no
    /// message here: they are made by [`crate::NodePlan`] and [`Control::image_task`].
    pub fn message_for(&self, order: HostOrder) -> Option<MasterToHost> {
        Some(match order {
            HostOrder::Obtain { node, vm, create } => {
                let spec = |kind: VmKind| VmSpec {
                    image: kind.image.to_string(),
                    revision: Some(kind.revision.to_string()),
                    cores: kind.cores,
                    memory_mib: kind.memory_mib,
                };
                let size = self.engine.vm(vm).map(|vm| vm.kind.size());
                // A shared image's guest clears all of its memory, which the host must first provide.
                let gib = size.map_or(0, |size| size.memory_mib >> 10);
                let alloc = self.engine.allocation(node.attempt)?;
                let secret = self.config.secret.as_ref().map(|it| it.remote_start(node.attempt));
                MasterToHost::Obtain(VmOrder {
                    node,
                    vm,
                    name: self.vm_name(vm),
                    create: create.map(|kind| spec(*kind)),
                    size,
                    owner: alloc.demand.owner.to_string(),
                    boot_timeout: self
                        .config
                        .boot_timeout
                        .saturating_add(Duration::from_secs(4 * gib)),
                    heartbeat_grace: self.config.heartbeat_grace,
                    secret: secret.unwrap_or_default(),
                    root: alloc.demand.needs.root,
                    own_image: alloc.image.as_ref().map(|image| image.digest.clone()),
                    resumable: self.resumable_vm(alloc, node.rank).map(Box::new),
                })
            }
            HostOrder::Shelve { vm, tier } => MasterToHost::Shelve { vm, tier },
            HostOrder::Plan { vm, plan } => MasterToHost::Plan { vm, plan },
            HostOrder::KeepImages(images) => MasterToHost::KeepImages(images),
            HostOrder::Destroy(vm) => MasterToHost::Destroy { vm },
            HostOrder::Dismiss { allocation, user, exit } => {
                let failure = self.failure_of(allocation).filter(|_| allocation.job.is_adopted());
                MasterToHost::Dismiss { attempt: allocation, user: user.to_string(), exit, failure }
            }
            HostOrder::Finish(place) => self.node_message(place, NodeOrder::Finish)?,
            HostOrder::Evict(key) => MasterToHost::Evict(key),
            HostOrder::Resolve(_)
            | HostOrder::Fetch { .. }
            | HostOrder::Install { .. }
            | HostOrder::Launch(_) => return None,
        })
    }

    fn resumable_vm(&self, alloc: &Allocation, rank: u32) -> Option<ResumableVm> {
        let resumable = alloc.demand.resumable.as_ref()?;
        let origin = resumable.from.as_ref().and_then(|checkpoint| {
            Some(Origin {
                save: checkpoint.save,
                vm: checkpoint.vms.get(rank as usize)?.1.clone(),
                still_since: checkpoint.stopped().filter(|_| !checkpoint.is_outdated),
            })
        });
        Some(ResumableVm {
            baseline: alloc.demand.needs.baseline.clone()?,
            directory: self.checkpoints_of(alloc.id.job, resumable),
            outputs: resumable.outputs.clone(),
            origin,
        })
    }

    fn failure_of(&self, allocation: AllocationId) -> Option<Failure> {
        let alloc = self.engine.allocation(allocation)?;
        let (ending, advice) = (alloc.ending()?, self.memory_advice(alloc, 0));
        let mut reason = Outcome::from(ending).to_string();
        match ending {
            Ending::Exited(_) | Ending::Prepared | Ending::Cancelled => return None,
            Ending::PlaceholderLost if alloc.checkpoint().is_some() => {
                reason = Outcome::from(&Ending::Checkpointed).to_string()
            }
            Ending::PlaceholderLost => reason = "its keeper on one of its hosts has ended".into(),
            Ending::Failed(_) if reason.starts_with(OUT_OF_MEMORY) => {
                reason.extend(advice.map(|advice| format!("; {advice}")));
            }
            _ => {}
        }
        Some(Failure { reason, site_fault: !matches!(ending, Ending::Failed(_)) })
    }

    pub(crate) fn memory_advice(&self, alloc: &Allocation, rank: u32) -> Option<String> {
        let (has, ask) = self.engine.memory_to_ask_mib(alloc, rank)?;
        let option = match self.config.scheduler {
            Some(SchedulerKind::Pbs) => format!("mem={ask}mb on each host"),
            _ => format!("--mem={ask}M"),
        };
        Some(format!(
            "the VM itself takes part of the job's {has} MiB, so ask for {option} to have {has} MiB in it"
        ))
    }

    fn node_message(
        &self,
        Place { node, vm, .. }: Place,
        order: NodeOrder,
    ) -> Option<MasterToHost> {
        let owner = self.engine.allocation(node.attempt)?.demand.owner.to_string();
        Some(MasterToHost::Order { node, vm, owner, order })
    }

    pub(super) fn order(&mut self, place: Place, order: NodeOrder) {
        if let Some((link, message)) =
            self.links.of(place.host).zip(self.node_message(place, order))
        {
            self.emit(Effect::Message(link, Box::new(message)));
        }
    }

    pub(crate) fn enrol(&mut self, place: Place, enrolment: Result<Enrolment, SchedulerError>) {
        // The job may have been cancelled while its enrolment was being drawn up.
        let alloc = self.engine.allocation(place.node.attempt);
        if alloc.is_some_and(|alloc| matches!(alloc.state, AllocationState::Joining)) {
            match enrolment {
                Ok(enrolment) => self.order(place, NodeOrder::Join(enrolment)),
                Err(error) => self
                    .engine
                    .handle(Event::NodeFaulted { node: place.node, reason: error.to_string() }),
            }
        }
    }

    pub(crate) fn open_shell(
        &mut self,
        id: VmId,
        shell: AdminShell,
    ) -> Result<Place, CommandError> {
        let place = self
            .engine
            .vm(id)
            .and_then(|vm| Some(Place { node: vm.node()?, host: vm.host, vm: Some(id) }));
        let place = place.ok_or_else(|| CommandError::VmNotInUse(self.vm_name(id)))?;
        self.order(place, NodeOrder::Enter(shell));
        Ok(place)
    }
}
