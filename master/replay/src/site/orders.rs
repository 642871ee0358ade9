//! What hosts and the scheduler do on the engine's orders, and how long it takes them.

use std::time::Duration;

use topcluster_engine::{
    Action, Event, HoldPlan, InstallMethod, InstallOrder, Obtained, Place, VmLoss,
};
use topcluster_model::{AttemptId, Exit, HoldEnd, NodeId, Tier, VmId};

use super::scheduler::Hold;
use super::{Happening, Site, seconds};
use crate::Model;
use crate::outcome::Outcome;

const AT_ONCE: Duration = Duration::ZERO;

impl Site<'_> {
    pub(super) fn obey(&mut self, action: Action) {
        match action {
            Action::SubmitHold { attempt, plan } => self.submit_hold(attempt, plan),
            Action::ReviseHold { attempt, hosts, .. } => self.scheduler.revise(attempt, hosts),
            Action::CancelHold { attempt, .. } => {
                self.answer(Event::HoldEnded { attempt, end: HoldEnd::Cancelled });
                self.agenda.add(AT_ONCE, Happening::Dismissed(attempt));
            }
            Action::Obtain { node, vm, .. } => self.obtain(node, vm),
            Action::Shelve { vm, tier, .. } => self.shelve(vm, tier),
            Action::Destroy { vm, .. } => {
                self.answer(Event::VmGone { vm, cause: VmLoss::Other(String::new()) });
            }
            Action::Dismiss { attempt, .. } => {
                let delay = self.overhead(self.setup.scenario.costs.release);
                self.agenda.add(delay, Happening::Dismissed(attempt));
            }
            Action::Install { place, order } => self.install(place, order),
            Action::Launch(Place { node, .. }) if node.rank == 0 => self.launch(node.attempt),
            Action::Finish(Place { node, .. }) => {
                self.report(AT_ONCE, node.attempt, Event::Finished { node });
            }
            Action::Concluded(job) => {
                let position = self.position(job.id);
                self.outcomes[position] = Outcome::of(&job);
                self.open -= 1;
                self.dice.note_progress();
            }
            // The scheduler tells of every end by itself, and no guest joins it.
            _ => {}
        }
    }

    fn answer(&mut self, event: Event) {
        self.agenda.add(AT_ONCE, Happening::Event(event));
    }

    /// For what even a job on bare metal pays.
    pub(super) fn overhead(&self, cost: Duration) -> Duration {
        if self.setup.model == Model::Ideal { AT_ONCE } else { cost }
    }

    fn submit_hold(&mut self, attempt: AttemptId, plan: HoldPlan) {
        let cores = self.setup.trace.jobs[self.position(attempt.job)].cores;
        let limit = plan.wall_time.unwrap_or(self.default_limit);
        self.scheduler.submit(Hold { attempt, cores, limit, hosts: plan.hosts }, plan.urgent);
        self.answer(Event::HoldSubmitted { attempt, result: Ok(self.hold_id.clone()) });
    }

    fn obtain(&mut self, node: NodeId, vm: VmId) {
        let (costs, failures) = (&self.setup.scenario.costs, &self.setup.scenario.failures);
        let job = self.engine.job_at(node.attempt);
        let delay = match job.and_then(|job| job.attempt.nodes.get(node.rank as usize)?.obtained) {
            Some(Obtained::Paused) => costs.unpause,
            Some(Obtained::Saved) => costs.restore,
            _ => costs.boot,
        };
        let event = match failures.boot_odds.is_some_and(|odds| self.dice.boot_fails(odds.0)) {
            true => Event::VmGone { vm, cause: VmLoss::Other("it did not come up".into()) },
            false => Event::VmReady { vm, address: None },
        };
        self.report(delay, node.attempt, event);
    }

    fn shelve(&mut self, id: VmId, tier: Tier) {
        let Some(vm) = self.engine.vm(id) else { return };
        let state_mib = if tier == Tier::Saved { vm.kind.memory_mib } else { 0 };
        let disk_mib = vm.apps.iter().fold(state_mib, |sum, app| sum + app.size_mib);
        let event = Event::VmShelved { vm: id, disk_mib };
        match vm.node() {
            Some(node) => self.report(self.setup.scenario.costs.shelve, node.attempt, event),
            None => self.answer(event),
        }
    }

    fn install(&mut self, Place { node, .. }: Place, order: InstallOrder) {
        let Some(job) = self.engine.job_at(node.attempt) else { return };
        let size_mib = job.demand.needs.stack[order.index].size_mib;
        let costs = &self.setup.scenario.costs;
        let (fixed, per_mib) = match order.method {
            InstallMethod::Unpack => (costs.unpack, costs.unpack_per_mib),
            _ => (costs.build, costs.build_per_mib),
        };
        let delay = fixed.saturating_add(per_mib.saturating_mul(size_mib as u32));
        let build_kept = order.method == InstallMethod::BuildAndKeep;
        let event = Event::Installed { node, digest: order.build.digest, size_mib, build_kept };
        self.report(delay, node.attempt, event);
    }

    /// A parallel job runs at the pace of its slowest node.
    fn launch(&mut self, attempt: AttemptId) {
        let Some(job) = self.engine.job_at(attempt) else { return };
        let is_slowed = job.attempt.nodes.iter().any(|node| node.vm.is_some());
        let pace = if is_slowed { self.setup.scenario.vms.slowdown.0 } else { 1.0 };
        let run = seconds(self.setup.trace.jobs[self.position(attempt.job)].run * pace);
        let delay = self.overhead(self.setup.scenario.costs.launch);
        self.report(delay, attempt, Event::Started { attempt });
        let exited = Event::Exited { attempt, exit: Exit::Code(0) };
        self.report(delay.saturating_add(run), attempt, exited);
    }
}
