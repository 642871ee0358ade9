//! A service from its deployment until it has stopped.

use std::collections::BTreeSet;
use std::time::Duration;

use topcluster_engine::AllocationId;
use topcluster_model::service::{Assignment, Observation};
use topcluster_services::views::ServiceStatus;
use topcluster_services::{Deployment, NodeIdentity, PlanResult, Service};
use tracing::info;

use super::deployed::Deployed;
use super::nodes::Nodes;
use crate::error::refused;
use crate::timer::Timer;
use crate::{CommandError, Control, Effect, RecordKey, Reply, ServiceKey, Submitter, Task};

const TICK: Duration = Duration::from_millis(250);
const MAX_PER_USER: usize = 100;

impl Control {
    pub(crate) fn deploy(
        &mut self,
        owner: &Submitter,
        service: Service,
    ) -> Result<Reply, CommandError> {
        let key = ServiceKey { owner: owner.name.to_string(), name: service.name().into() };
        let others =
            self.services.deployed.keys().filter(|it| it.owner == key.owner && **it != key);
        if others.count() >= MAX_PER_USER {
            return Err(refused(0, format!("a user may have at most {MAX_PER_USER} services")));
        }
        let template = self.node_template(owner, &service)?;
        let deployment = match self.services.deployed.remove(&key) {
            Some(mut old) => {
                old.deployment.update(service, old.template != template);
                old.deployment
            }
            None => Deployment::new(service),
        };
        info!(service = key.name, owner = key.owner, "deployed");
        self.services.insert(Deployed { key: key.clone(), template, deployment });
        self.timers.set_by(Timer::Services, self.now);
        self.change_service(key, |_| {})
    }

    pub(crate) fn resume_service(&mut self, mut deployed: Deployed) {
        deployed.deployment.resume(self.now.since_epoch());
        self.services.insert(deployed);
        self.timers.set_by(Timer::Services, self.now);
    }

    pub fn service(&self, key: &ServiceKey) -> Option<&Deployment> {
        self.services.deployed.get(key).map(|deployed| &deployed.deployment)
    }

    /// Without an owner, it gives everybody's.
    pub fn service_statuses(&self, owner: Option<&str>) -> Vec<ServiceStatus> {
        let all = self
            .services
            .deployed
            .values()
            .filter(|it| owner.is_none_or(|owner| it.key.owner == owner));
        all.filter_map(|it| self.service_status(&it.key)).collect()
    }

    pub fn service_status(&self, key: &ServiceKey) -> Option<ServiceStatus> {
        let Deployed { template, deployment, .. } = self.services.deployed.get(key)?;
        let mut status = deployment.status(self.now.since_epoch(), &key.owner);
        status.notes.extend(self.deprecations(&template.demand.needs.stack));
        Some(status)
    }

    pub(crate) fn change_service(
        &mut self,
        key: ServiceKey,
        change: impl FnOnce(&mut Deployment),
    ) -> Result<Reply, CommandError> {
        self.with_service(&key, |service, _| change(service));
        let status = self.service_status(&key).map(Box::new);
        status.map(Reply::Service).ok_or(CommandError::NoSuchService(key))
    }

    pub(crate) fn adopt_plan(&mut self, key: &ServiceKey, plan: PlanResult) {
        self.with_service(key, |service, now| service.adopt(now, plan));
    }

    /// The node's address is the master's own record of it, so that a node can publish no other machine.
    pub(crate) fn observe(
        &mut self,
        allocation: AllocationId,
        said: Observation,
    ) -> Option<Assignment> {
        let job = self.job_in(allocation)?.id;
        let address = self.address_of(self.engine.allocation(allocation)?.nodes.first()?)?;
        let (key, _) = self.services.nodes.get(&job)?.clone();
        self.with_service(&key, |service, now| {
            service.observe(now, NodeIdentity { job, address }, said)
        })?
    }

    fn with_service<T>(
        &mut self,
        key: &ServiceKey,
        work: impl FnOnce(&mut Deployment, Duration) -> T,
    ) -> Option<T> {
        let deployment = &mut self.services.deployed.get_mut(key)?.deployment;
        let result = work(deployment, self.now.since_epoch());
        if deployment.take_changed() {
            self.changed(RecordKey::Service(key.clone()));
        }
        Some(result)
    }

    pub(crate) fn advance_services(&mut self) {
        for (key, mut deployed) in std::mem::take(&mut self.services.deployed) {
            let (before, now) =
                (BTreeSet::from_iter(deployed.deployment.jobs()), self.now.since_epoch());
            let mut nodes = Nodes { control: self, key: &key, template: &deployed.template };
            let request = deployed.deployment.advance(now, &mut nodes);
            for gone in before.difference(&deployed.deployment.jobs().collect()) {
                self.services.nodes.remove(gone);
                // A job that a backup has put in doubt would be held, and then run for nobody.
                if self
                    .job(*gone)
                    .and_then(|job| self.allocation_of(job))
                    .is_some_and(|it| it.in_doubt)
                {
                    self.cancel(*gone);
                }
            }
            if deployed.deployment.take_changed() || deployed.deployment.has_stopped() {
                self.changed(RecordKey::Service(key.clone()));
            }
            if deployed.deployment.has_stopped() {
                info!(service = key.name, owner = key.owner, "stopped");
                continue;
            }
            self.services.insert(deployed);
            self.effects
                .extend(request.map(|request| Effect::Task(Task::Plan(key, Box::new(request)))));
            self.timers.set_by(Timer::Services, self.now + TICK);
        }
    }
}
