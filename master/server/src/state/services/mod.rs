//! Services that run. Each node is an ordinary job of the service's owner, whose payload is the
//! node agent's supervisor.

mod nodes;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use topcluster_engine::{Name, Place};
use topcluster_model::JobId;
use topcluster_model::service::{Assignment, Observation};
use topcluster_services::views::ServiceStatus;
use topcluster_services::{Deployment, Question, Service, Speaker};
use tracing::info;

use super::jobs::owner_prefix;
use super::{State, StateHandle, now};
use crate::store::{Store, StoreError, Table};
use crate::submission::{SubmitError, refused};
use nodes::{NodeTemplate, Nodes};

const TICK: Duration = Duration::from_millis(250);
const MAX_PER_USER: usize = 100;

/// Each user has names of their own.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ServiceKey {
    pub(crate) owner: String,
    pub(crate) name: String,
}

#[derive(Serialize, Deserialize)]
struct Deployed {
    key: ServiceKey,
    template: NodeTemplate,
    deployment: Deployment,
}

#[derive(Default)]
pub(super) struct Services {
    deployed: BTreeMap<ServiceKey, Deployed>,
    by_node: HashMap<JobId, ServiceKey>,
    arrival: Arc<Notify>,
}

impl Services {
    pub(super) fn load(store: &Store) -> Result<Self, StoreError> {
        let mut services = Self::default();
        for mut deployed in store.all::<Deployed>(Table::Services)? {
            deployed.deployment.resume(now().since_epoch());
            services.insert(deployed);
        }
        Ok(services)
    }

    fn insert(&mut self, deployed: Deployed) {
        self.by_node.extend(deployed.deployment.jobs().map(|job| (job, deployed.key.clone())));
        self.deployed.insert(deployed.key.clone(), deployed);
    }

    fn remove(&mut self, key: &ServiceKey) -> Option<Deployed> {
        let deployed = self.deployed.remove(key)?;
        for job in deployed.deployment.jobs() {
            self.by_node.remove(&job);
        }
        Some(deployed)
    }
}

impl Deployed {
    fn save(&mut self, store: &mut Store) -> Result<(), StoreError> {
        let name = [owner_prefix(&self.key.owner), self.key.name.clone().into()].concat();
        if self.deployment.has_stopped() {
            store.delete(Table::Services, name);
        } else if self.deployment.take_changed() {
            store.put(Table::Services, name, self)?;
        }
        Ok(())
    }

    fn status(&self) -> ServiceStatus {
        self.deployment.status(now().since_epoch(), &self.key.owner)
    }
}

impl State {
    /// Updates the owner's service of that name, if there is one.
    pub(crate) fn deploy(
        &mut self,
        owner: &str,
        groups: &[Name],
        service: Service,
    ) -> Result<ServiceStatus, SubmitError> {
        let key = ServiceKey { owner: owner.into(), name: service.name().into() };
        let others = self.services.deployed.keys().filter(|it| it.owner == owner && **it != key);
        if others.count() >= MAX_PER_USER {
            return Err(refused(0, format!("a user may have at most {MAX_PER_USER} services")));
        }
        let template = self.node_template(owner, groups, &service)?;
        let deployment = match self.services.remove(&key) {
            Some(mut old) => {
                old.deployment.update(service, old.template != template);
                old.deployment
            }
            None => Deployment::new(service),
        };
        info!(service = key.name, owner, "deployed");
        let mut deployed = Deployed { key, template, deployment };
        let (saved, status) = (deployed.save(&mut self.store), deployed.status());
        self.services.insert(deployed);
        self.services.arrival.notify_one();
        Ok(saved.map(|()| status)?)
    }

    /// Without an owner, everybody's.
    pub(crate) fn service_statuses(&self, owner: Option<&str>) -> Vec<ServiceStatus> {
        let all = self.services.deployed.values();
        all.filter(|it| owner.is_none_or(|owner| it.key.owner == owner))
            .map(Deployed::status)
            .collect()
    }

    /// Nothing if there is no such service.
    pub(crate) fn with_service<T>(
        &mut self,
        key: &ServiceKey,
        work: impl FnOnce(&mut Deployment, Duration) -> T,
    ) -> Result<Option<T>, StoreError> {
        let Some(deployed) = self.services.deployed.get_mut(key) else { return Ok(None) };
        let result = work(&mut deployed.deployment, now().since_epoch());
        deployed.save(&mut self.store)?;
        Ok(Some(result))
    }

    /// Its address is the master's own record, so that a node can publish no other machine.
    pub(crate) fn service_node_said(
        &mut self,
        place: Place,
        said: Observation,
    ) -> Result<Option<Assignment>, StoreError> {
        let job = place.node.attempt.job;
        let node = self.engine.job(job).and_then(|job| self.member(job.attempt.nodes.first()?));
        let Some((node, key)) = node.zip(self.services.by_node.get(&job).cloned()) else {
            return Ok(None);
        };
        let speaker = Speaker { job, address: node.address };
        Ok(self.with_service(&key, |service, now| service.hear(now, speaker, said))?.flatten())
    }

    fn tend_services(&mut self) -> Result<Vec<(ServiceKey, Question)>, StoreError> {
        let mut questions = Vec::new();
        for key in Vec::from_iter(self.services.deployed.keys().cloned()) {
            let Some(mut deployed) = self.services.remove(&key) else { continue };
            let mut nodes = Nodes { state: self, template: &deployed.template };
            let question = deployed.deployment.tend(now().since_epoch(), &mut nodes);
            deployed.save(&mut self.store)?;
            if deployed.deployment.has_stopped() {
                info!(service = key.name, owner = key.owner, "stopped");
            } else {
                self.services.insert(deployed);
            }
            questions.extend(question.map(|question| (key, question)));
        }
        Ok(questions)
    }
}

pub(crate) async fn keep_services(state: StateHandle) -> Result<(), StoreError> {
    let tend = |state: &mut State| {
        let idle = state.services.deployed.is_empty().then(|| state.services.arrival.clone());
        (state.tend_services(), idle)
    };
    while let Ok((questions, idle)) = state.ask(tend).await {
        for (key, question) in questions? {
            tokio::spawn(answer(state.clone(), key, question));
        }
        match idle {
            Some(arrival) => arrival.notified().await,
            None => tokio::time::sleep(TICK).await,
        }
    }
    Ok(())
}

/// The plan is stored with whatever next concerns the service, and so before a node hears of it.
async fn answer(state: StateHandle, key: ServiceKey, question: Question) {
    let Ok(answer) = tokio::task::spawn_blocking(|| question.answer()).await else { return };
    let adopt = move |state: &mut State| {
        if let Some(deployed) = state.services.deployed.get_mut(&key) {
            deployed.deployment.adopt(now().since_epoch(), answer);
        }
    };
    state.tell(adopt).await;
}
