//! The engine's actions as messages to hosts and tasks for the scheduler.

use std::time::SystemTime;

use topcluster_engine::{Action, Event, HoldPlan, HostId, HostSet, Job, Place, Purpose, VmKind};
use topcluster_model::{AttemptId, NodeId, VmId};
use topcluster_protocol::host::{MasterToHost, VmOrder, VmSpec};
use topcluster_protocol::node::NodeOrder;
use topcluster_schedulers::{
    GuestNode, HoldRequest, HostChoice, InnerRequest, KeeperCommand, Trim, Watch,
};

use super::State;
use super::order_error::OrderError;
use crate::scheduling::Task;
use crate::store::StoreError;

impl State {
    pub(super) fn take_actions(&mut self) -> Result<(), StoreError> {
        self.sweeps.look_at_waiting();
        loop {
            while let Some(action) = self.engine.poll_action() {
                self.translate(action)?;
            }
            if !self.spread_news()? && !self.tend_a_sweep()? {
                return Ok(());
            }
        }
    }

    fn translate(&mut self, action: Action) -> Result<(), StoreError> {
        match action {
            Action::SubmitHold { attempt, plan } => self.submit_hold(attempt, &plan)?,
            Action::ReviseHold { id, hosts, .. } => {
                self.ask_scheduler(Task::Revise(id.to_string(), self.host_names(&hosts)));
            }
            Action::CancelHold { id, .. } => self.ask_scheduler(Task::Cancel(id.to_string())),
            Action::RequeueHold { id, .. } => self.ask_scheduler(Task::Requeue(id.to_string())),
            Action::TrimHold { id, padded, end, .. } => {
                let end = SystemTime::UNIX_EPOCH + end.since_epoch();
                self.ask_scheduler(Task::Trim(Trim { id: id.to_string(), padded, end }));
            }
            Action::Poll(watches) => {
                let watch = |topcluster_engine::Watch { owner, holds }| Watch {
                    owner: owner.to_string(),
                    holds: holds.into_iter().map(|(mark, id)| (mark, id.to_string())).collect(),
                };
                self.ask_scheduler(Task::Poll(watches.into_iter().map(watch).collect()));
            }
            Action::ListSite => self.ask_scheduler(Task::Describe),
            Action::SubmitInner { attempt } => self.submit_inner(attempt)?,
            Action::Unregister { attempt, vms } => {
                let names = vms.into_iter().map(|vm| self.vm_name(vm)).collect();
                self.ask_scheduler(Task::Unregister(Some(attempt), names));
            }
            Action::Obtain { host, node, vm, create } => self.obtain(host, node, vm, create),
            Action::Shelve { host, vm, tier } => self.send(host, MasterToHost::Shelve { vm, tier }),
            Action::Destroy { host, vm } => self.send(host, MasterToHost::Destroy { vm }),
            Action::Dismiss { host, attempt, exit } => {
                if let Some(user) = self.owner_of(attempt) {
                    self.send(host, MasterToHost::Dismiss { attempt, user, exit });
                }
            }
            Action::Install { place, order } => {
                let order = self.install_order(place, &order);
                self.order_or_fail(place, order)?;
            }
            Action::Join(place) => {
                self.enrolled.extend(place.vm);
                if let Some(node) = place.vm.and_then(|vm| self.guest_node(vm)) {
                    self.ask_scheduler(Task::Enrol(place, node));
                }
            }
            Action::Launch(place) => {
                self.sweeps.carrier_started(place.node.attempt.job);
                self.note_start(place.node.attempt.job)?;
                let order = self.launch_order(place);
                self.order_or_fail(place, order)?;
            }
            Action::Finish(place) => self.order(place, NodeOrder::Finish),
            Action::Concluded(job) => self.conclude(&job)?,
        }
        Ok(())
    }

    pub(super) fn owner_of(&self, attempt: AttemptId) -> Option<String> {
        self.engine.job_at(attempt).map(|job| job.demand.owner.to_string())
    }

    pub(crate) fn order(&mut self, place: Place, order: NodeOrder) {
        let Place { node, host, vm } = place;
        if let Some(owner) = self.owner_of(node.attempt) {
            self.send(host, MasterToHost::Order { node, vm, owner, order });
        }
    }

    fn order_or_fail(
        &mut self,
        place: Place,
        order: Result<NodeOrder, OrderError>,
    ) -> Result<(), StoreError> {
        match order {
            Ok(order) => self.order(place, order),
            Err(OrderError::Store(error)) => return Err(error),
            Err(error) => {
                let reason = error.to_string();
                self.handle(Event::NodeFailed { node: place.node, reason, site_fault: false });
            }
        }
        Ok(())
    }

    fn submit_hold(&mut self, attempt: AttemptId, plan: &HoldPlan) -> Result<(), StoreError> {
        let mut submission = self.submission(attempt.job)?;
        let missing = || StoreError::Missing(format!("attempt {attempt}"));
        let job = self.engine.job(attempt.job).ok_or_else(missing)?;
        let demand = &job.demand;
        self.bring_up_to_date(job, &mut submission.hold.arguments)?;
        self.limit_mail(job, &mut submission.hold.arguments);
        if self.sweeps.is_handle(job.id) {
            self.describe_handle(&mut submission);
        }
        let request = HoldRequest {
            attempt,
            owner: demand.owner.to_string(),
            name: submission.name,
            project: submission.project,
            queue: demand.needs.queue.as_deref().map(Into::into),
            shape: demand.shape,
            memory_mib: plan.memory_mib,
            wall_time: plan.wall_time,
            exclusive: demand.exclusive,
            rerunnable: demand.rerunnable,
            options: submission.hold,
            hosts: self.host_names(&plan.hosts),
            urgent: plan.urgent,
            background: demand.purpose == Purpose::Prepare,
            keeper: KeeperCommand {
                program: self.keeper_program.clone(),
                socket: self.config.agents.host_socket.clone(),
                token: self.secret.keeper_token(attempt),
            },
        };
        self.ask_scheduler(Task::Submit(Box::new(request)));
        Ok(())
    }

    fn host_names(&self, choice: &topcluster_engine::HostChoice) -> HostChoice {
        let names = |hosts: &HostSet| {
            hosts.iter().map(|id| self.engine.host(id).name.to_string()).collect()
        };
        HostChoice {
            allowed: names(&choice.allowed),
            preferred: choice.preferred.as_deref().map(names).unwrap_or_default(),
        }
    }

    fn submit_inner(&mut self, attempt: AttemptId) -> Result<(), StoreError> {
        let Some(job) = self.engine.job_at(attempt) else { return Ok(()) };
        let request = InnerRequest {
            attempt,
            owner: job.demand.owner.to_string(),
            name: self.submission(attempt.job)?.name,
            rerunnable: job.demand.rerunnable,
            nodes: job.attempt.nodes.iter().filter_map(|node| self.guest_node(node.vm?)).collect(),
        };
        self.ask_scheduler(Task::SubmitInner(request));
        Ok(())
    }

    fn guest_node(&self, id: VmId) -> Option<GuestNode> {
        let vm = self.engine.vm(id)?;
        Some(GuestNode {
            name: self.vm_name(id),
            address: vm.address?,
            cores: vm.kind.cores,
            memory_mib: self.engine.payload_room_mib(&vm.kind),
        })
    }

    fn obtain(&mut self, host: HostId, node: NodeId, vm: VmId, create: Option<VmKind>) {
        let Some(owner) = self.owner_of(node.attempt) else { return };
        let spec = |kind: VmKind| VmSpec {
            image: kind.image.to_string(),
            cores: kind.cores,
            memory_mib: kind.memory_mib,
        };
        // A guest clears all of its memory as it boots, which the host must first provide.
        let gib = self.engine.vm(vm).map_or(0, |vm| vm.kind.memory_mib >> 10);
        let clearing = std::time::Duration::from_secs(4 * gib);
        let order = VmOrder {
            node,
            vm,
            name: self.vm_name(vm),
            create: create.map(spec),
            owner,
            boot_timeout: self.config.vms.boot_timeout.saturating_add(clearing),
            heartbeat_grace: self.config.vms.heartbeat_grace,
        };
        self.send(host, MasterToHost::Obtain(order));
    }

    fn conclude(&mut self, job: &Job) -> Result<(), StoreError> {
        self.barriers.forget(job.id);
        let scratch = crate::applications::scratch_directory(&self.config, job.id);
        if !job.demand.needs.stack.is_empty() {
            self.after_commit(|| drop(tokio::spawn(tokio::fs::remove_dir_all(scratch))));
        }
        if self.sweeps.is_handle(job.id) {
            return self.handle_ended(job);
        }
        if self.carrier_ended(job)? { Ok(()) } else { self.close(job) }
    }
}
