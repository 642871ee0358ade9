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
use crate::service::{Component, Service};

/// Beyond three missed reports, so that hosts have time to find a master that has restarted.
const SILENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    #[default]
    Active,
    /// It serves until the others have started the instances that take over.
    Leaving,
    /// It is no longer published, and finishes what it has.
    Draining,
    Dismissed,
    /// Its job has been cancelled.
    Cancelled,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Member {
    pub(super) revision: u32,
    pub(super) stage: Stage,
    /// When the stage began.
    pub(super) since: Duration,
    pub(super) asked_for: Hosts,
    /// Its host, and when its wall time began.
    pub(super) place: Option<(String, Duration)>,
    /// An admin wants its host emptied.
    pub(super) must_move: bool,
    /// Known from its first report on.
    pub(super) address: Option<IpAddr>,
    /// Until it has served, the time of its first report.
    pub(super) last_served: Option<Duration>,
    pub(super) has_served: bool,
    pub(super) heard: Duration,
    pub(super) is_silent: bool,
    /// These four are by component, or empty. It is given more than is planned while others start
    /// theirs.
    pub(super) planned: Counts,
    pub(super) given: Counts,
    pub(super) routes: Vec<Vec<Route>>,
    pub(super) observed: Vec<Observed>,
    /// By the plan. 1 is the threshold.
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

impl Member {
    pub(super) fn resume(&mut self, now: Duration) {
        self.heard = now;
        self.last_served = self.last_served.map(|_| now);
    }

    pub(super) fn enter(&mut self, stage: Stage, now: Duration) {
        (self.stage, self.since) = (stage, now);
    }

    pub(super) fn host(&self) -> Option<&str> {
        self.place.as_ref().map(|(host, _)| &**host)
    }

    pub(super) fn healthy(&self, component: usize) -> u32 {
        self.observed.get(component).map_or(0, |observed| observed.healthy)
    }

    /// It has a healthy instance of each component that it was given.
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

    /// For how long it has run and not served.
    pub(super) fn ailing_for(&self, now: Duration) -> Duration {
        now.saturating_sub(self.last_served.filter(|_| !self.serves()).unwrap_or(now))
    }
}

impl Service {
    pub(super) fn silence(&self) -> Duration {
        3 * self.traffic.interval + SILENCE
    }

    /// How long any instance may take to start and be reported.
    pub(super) fn start_patience(&self) -> Duration {
        let slowest = self.components.iter().map(Component::start_within).max();
        slowest.unwrap_or_default() + self.silence()
    }
}
