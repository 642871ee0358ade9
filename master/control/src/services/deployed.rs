//! The services that are deployed, and which of them each node belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use topcluster_engine::Demand;
use topcluster_model::JobId;
use topcluster_services::Deployment;

use crate::{Outcome, Submission};

/// Each user has names of their own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServiceKey {
    pub owner: String,
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Deployed {
    pub(super) key: ServiceKey,
    pub(super) template: NodeTemplate,
    pub(super) deployment: Deployment,
}

/// The job of each node, with the applications' templates as they were at the deployment.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct NodeTemplate {
    pub(super) demand: Demand,
    pub(super) submission: Arc<Submission>,
}

#[derive(Default)]
pub(crate) struct Services {
    pub(crate) deployed: BTreeMap<ServiceKey, Deployed>,
    /// Each node's service, and why the node's job ended if it has.
    pub(super) nodes: FxHashMap<JobId, (ServiceKey, Option<String>)>,
}

impl Services {
    pub(super) fn insert(&mut self, deployed: Deployed) {
        for job in deployed.deployment.jobs() {
            self.nodes.entry(job).or_insert_with(|| (deployed.key.clone(), None));
        }
        self.deployed.insert(deployed.key.clone(), deployed);
    }

    /// The hashes of the templates that their new nodes get.
    pub(crate) fn bundles(&self) -> impl Iterator<Item = &String> {
        let pinned = self.deployed.values().flat_map(|it| &it.template.submission.templates);
        pinned.flat_map(|pinned| &pinned.0)
    }

    pub(crate) fn has_node(&self, job: JobId) -> bool {
        self.nodes.contains_key(&job)
    }

    pub(crate) fn node_ended(&mut self, job: JobId, outcome: &Outcome) {
        if let Some((_, reason)) = self.nodes.get_mut(&job) {
            *reason = Some(outcome.to_string());
        }
    }
}
