//! One node of a service.
//!
//! ```text
//! Active -> Leaving -> Draining -> Dismissed -> its job ends
//!    ^---------+----------+   when too few others serve
//! ```

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::service::Observed;

use super::routing::Route;
use crate::planner::Counts;
use crate::service::Service;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    #[default]
    Active,
    /// The node serves until the others have started the instances that take over.
    Leaving,
    /// The node is no longer published, and finishes its open requests.
    Draining,
    Dismissed,
    /// The node's job has been cancelled.
    Cancelled,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Node {
    pub(super) revision: u32,
    pub(super) stage: Stage,
    /// When the stage began.
    pub(super) since: Duration,
    pub(super) asked_for: Hosts,
    /// The node's host, and when its wall time began.
    pub(super) place: Option<(String, Duration)>,
    /// An admin is draining the node's host.
    pub(super) must_move: bool,
    /// The address is known from the node's first report on.
    pub(super) address: Option<IpAddr>,
    /// When the node last served or, if it never has, when it first reported.
    pub(super) last_served: Option<Duration>,
    pub(super) has_served: bool,
    #[serde(rename = "heard")]
    pub(super) last_report: Duration,
    pub(super) is_silent: bool,
    /// These four are indexed by component, or empty. `given` exceeds `planned` while other nodes
    /// start the instances that move to them.
    pub(super) planned: Counts,
    pub(super) given: Counts,
    pub(super) routes: Vec<Vec<Route>>,
    pub(super) observed: Vec<Observed>,
    /// The planned load, where 1 is the threshold.
    pub(super) load: f64,
}

/// Where a node's job may start.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Hosts {
    #[default]
    Any,
    Several,
    Only(String),
}

impl Node {
    pub(super) fn enter(&mut self, stage: Stage, now: Duration) {
        (self.stage, self.since) = (stage, now);
    }

    pub(super) fn host(&self) -> Option<&str> {
        self.place.as_ref().map(|(host, _)| &**host)
    }

    pub(super) fn healthy(&self, component: usize) -> u32 {
        self.observed.get(component).map_or(0, |observed| observed.healthy)
    }

    /// Whether the node has a healthy instance of each component that it was given.
    pub(super) fn serves(&self) -> bool {
        let has = |(component, given): (usize, &u32)| *given == 0 || self.healthy(component) > 0;
        !self.is_silent && !self.given.is_empty() && self.given.iter().enumerate().all(has)
    }

    pub(super) fn endpoint(&self, component: usize) -> Option<SocketAddr> {
        let observed = self.observed.get(component).filter(|observed| observed.healthy > 0)?;
        let is_open = self.has_served && matches!(self.stage, Stage::Active | Stage::Leaving);
        Some((self.address.filter(|_| is_open)?, observed.port).into())
    }

    pub(super) fn expires(&self, file: &Service) -> Option<Duration> {
        self.place.as_ref().map(|(_, since)| *since + file.nodes.wall_time)
    }

    /// How long the node has been running without serving.
    pub(super) fn unhealthy_for(&self, now: Duration) -> Duration {
        now.saturating_sub(self.last_served.filter(|_| !self.serves()).unwrap_or(now))
    }
}
