//! A deployment's stored state, its owner's commands, and queries about its nodes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use topcluster_model::JobId;

use super::loads::Loads;
use super::node::{Node, Stage};
use super::plan_request::Planning;
use super::start_failures::StartFailures;
use super::traffic::Traffic;
use crate::service::Service;
use crate::values::HitRate;

#[derive(Debug, Serialize, Deserialize)]
pub struct Deployment {
    pub(super) service: Arc<Service>,
    /// The revision rises with each update that needs new nodes.
    pub(super) revision: u32,
    /// The files of earlier revisions, while they have nodes.
    pub(super) earlier: BTreeMap<u32, Arc<Service>>,
    #[serde(rename = "members")]
    pub(super) nodes: BTreeMap<JobId, Node>,
    /// How many nodes should serve.
    pub(super) target: usize,
    pub(super) stopping: bool,
    pub(super) traffic: Traffic,
    #[serde(rename = "setbacks")]
    pub(super) start_failures: StartFailures,
    /// The latest time at which no node served.
    #[serde(skip)]
    pub(super) last_outage: Duration,
    #[serde(skip)]
    pub(super) loads: Loads,
    #[serde(skip)]
    pub(super) planning: Planning,
    #[serde(skip)]
    pub(super) changed: bool,
}

impl Deployment {
    pub fn new(service: Service) -> Self {
        Self {
            target: service.nodes.min,
            service: Arc::new(service),
            revision: 1,
            earlier: BTreeMap::new(),
            nodes: BTreeMap::new(),
            stopping: false,
            traffic: Traffic::default(),
            start_failures: StartFailures::default(),
            last_outage: Duration::ZERO,
            loads: Loads::default(),
            planning: Planning::default(),
            changed: true,
        }
    }

    /// Call this after loading from a store. Nodes keep their stored state until they have had time
    /// to report.
    pub fn resume(&mut self, now: Duration) {
        for node in self.nodes.values_mut() {
            node.last_report = now;
            node.last_served = node.last_served.map(|_| now);
        }
        self.traffic.resume(now, &self.service);
    }

    /// Takes a new file. Nodes are replaced only if their jobs or their programs differ.
    pub fn update(&mut self, service: Service, jobs_differ: bool) {
        let old = std::mem::replace(&mut self.service, Arc::new(service));
        if jobs_differ || !old.programs().eq(self.service.programs()) {
            self.earlier.insert(self.revision, old);
            self.revision += 1;
        }
        self.target = self.target.clamp(self.service.nodes.min, self.service.nodes.max);
        self.stopping = false;
        self.start_failures = StartFailures::default();
        self.loads = Loads::default();
        self.changed = true;
    }

    /// Plans for this rate from now on or, with `None`, for what the file says.
    pub fn scale(&mut self, hit_rate: Option<HitRate>) {
        self.traffic.pinned = hit_rate;
        self.changed = true;
    }

    pub fn stop(&mut self) {
        self.stopping = true;
        self.changed = true;
    }

    pub fn has_stopped(&self) -> bool {
        self.stopping && self.nodes.is_empty()
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.nodes.keys().copied()
    }

    /// Whether the deployment has changed since the last call, and so should be stored.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn file_of(&self, node: &Node) -> &Arc<Service> {
        self.earlier.get(&node.revision).unwrap_or(&self.service)
    }

    pub(super) fn set_stage(&mut self, id: JobId, stage: Stage, now: Duration) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.enter(stage, now);
            self.changed = true;
        }
    }

    pub(super) fn needs_replacement(&self, node: &Node, now: Duration) -> bool {
        let file = self.file_of(node);
        let notice = file.nodes.lead_time + file.nodes.drain;
        node.revision != self.revision
            || node.is_silent
            || node.must_move
            || node.expires(file).is_some_and(|expires| expires <= now + notice)
            || node.has_served && node.unhealthy_for(now) > file.start_timeout()
    }

    pub(super) fn active(&self) -> impl Iterator<Item = (JobId, &Node)> {
        let active = self.nodes.iter().filter(|(_, node)| node.stage == Stage::Active);
        active.map(|(id, node)| (*id, node))
    }

    /// The active nodes that need no replacement, from which the target is made up.
    pub(super) fn retained(&self, now: Duration) -> impl Iterator<Item = (JobId, &Node)> {
        self.active().filter(move |(_, node)| !self.needs_replacement(node, now))
    }

    /// The active nodes that serve, those most worth keeping first.
    pub(super) fn serving(&self, now: Duration) -> Vec<JobId> {
        let mut serving: Vec<_> = self.active().filter(|(_, node)| node.serves()).collect();
        serving.sort_by_key(|(id, node)| (self.needs_replacement(node, now), Reverse(*id)));
        let mut on_host = HashMap::new();
        let rank = |(id, node): (JobId, &Node)| {
            let crowding = on_host.entry(node.host().map(String::from)).or_insert(0);
            *crowding += 1;
            ((self.needs_replacement(node, now), *crowding), id)
        };
        serving.into_iter().map(rank).sorted_by_key(|(rank, _)| *rank).map(|(_, id)| id).collect()
    }
}
