//! A service that runs. Its driver calls [`Deployment::tend`] often, and passes on what nodes say.
//!
//! ```text
//! node's observation -> traffic, loads -> question -> answer -> roster: nodes asked for, retired
//!         ^                                             |
//!         +------------- node's assignment <------------+
//! ```

mod assignment;
mod loads;
mod member;
mod planning;
mod roster;
mod routing;
mod spread;
mod status;
mod traffic;
pub mod views;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::JobId;

pub use planning::{Answer, Question};

use crate::service::Service;
use crate::values::HitRate;
use member::Member;

/// The jobs that are a service's nodes. Times are since the epoch.
pub trait Site {
    fn job(&self, id: JobId) -> NodeJob;
    /// Those that are up and could have a node.
    fn hosts(&mut self) -> Vec<String>;
    /// Asks for a node on one of these hosts or, with none, on any.
    fn request(&mut self, hosts: Vec<String>) -> Result<JobId, String>;
    /// Lets a waiting job start on any host.
    fn widen(&mut self, id: JobId);
    fn cancel(&mut self, id: JobId);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeJob {
    Waiting,
    Placed { host: String, since: Duration, is_drained: bool },
    Ended { reason: String },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Deployment {
    service: Arc<Service>,
    /// Counts the files that needed new nodes.
    revision: u32,
    /// The files of earlier revisions, while they have nodes.
    earlier: BTreeMap<u32, Arc<Service>>,
    members: BTreeMap<JobId, Member>,
    /// How many nodes should serve.
    target: usize,
    stopping: bool,
    traffic: traffic::Traffic,
    setbacks: roster::Setbacks,
    #[serde(skip)]
    loads: loads::Loads,
    #[serde(skip)]
    planning: planning::Planning,
    #[serde(skip)]
    changed: bool,
}

impl Deployment {
    pub fn new(service: Service) -> Self {
        Self {
            target: service.nodes.min,
            service: Arc::new(service),
            revision: 1,
            earlier: BTreeMap::new(),
            members: BTreeMap::new(),
            stopping: false,
            traffic: traffic::Traffic::default(),
            setbacks: roster::Setbacks::default(),
            loads: loads::Loads::default(),
            planning: planning::Planning::default(),
            changed: true,
        }
    }

    /// For one that was read from a store. Its nodes are taken to be as they were until they have
    /// had time to report.
    pub fn resume(&mut self, now: Duration) {
        self.members.values_mut().for_each(|member| member.resume(now));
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
        self.setbacks = roster::Setbacks::default();
        self.loads = loads::Loads::default();
        self.changed = true;
    }

    /// Plans for this rate from now on or, without one, for what the file says.
    pub fn scale(&mut self, hit_rate: Option<HitRate>) {
        self.traffic.pin(hit_rate);
        self.changed = true;
    }

    pub fn stop(&mut self) {
        self.stopping = true;
        self.changed = true;
    }

    pub fn has_stopped(&self) -> bool {
        self.stopping && self.members.is_empty()
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.members.keys().copied()
    }

    /// A question must be answered before the next is asked.
    pub fn tend(&mut self, now: Duration, site: &mut impl Site) -> Option<Question> {
        self.changed |= self.traffic.advance(now, &self.service);
        self.tend_roster(now, site);
        self.earlier.retain(|revision, _| self.members.values().any(|it| it.revision == *revision));
        self.give_instances(now);
        self.question(now)
    }

    /// Whether it should be stored, since this was last asked.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    fn file_of(&self, member: &Member) -> &Arc<Service> {
        self.earlier.get(&member.revision).unwrap_or(&self.service)
    }
}

/// Who a node is, by the master's own records.
#[derive(Clone, Copy, Debug)]
pub struct Speaker {
    pub job: JobId,
    pub address: IpAddr,
}
