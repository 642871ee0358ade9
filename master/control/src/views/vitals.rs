//! The signs by which monitoring tells that a site is in trouble.

use std::time::Duration;

use topcluster_engine::{AllocationState, Time};

use crate::Control;

pub struct Vitals {
    /// When this run of the master began.
    pub began: Time,
    /// When the scheduler last listed its hosts in this run. It is asked every minute.
    pub scheduler_seen: Option<Time>,
    /// The hosts on which an image or the bare metal is set aside.
    pub failing_hosts: usize,
    /// How long the slowest allocation has been giving back its nodes.
    pub longest_release: Duration,
}

impl Control {
    pub fn vitals(&self) -> Vitals {
        let failing = self.engine.hosts().filter(|(_, host)| !host.health.set_aside.is_empty());
        let allocations = self.engine.allocations();
        let releasing =
            allocations.filter(|it| matches!(it.state, AllocationState::Releasing { .. }));
        Vitals {
            began: self.began,
            scheduler_seen: self.scheduler_seen,
            failing_hosts: failing.count(),
            longest_release: releasing.map(|it| self.now - it.since).max().unwrap_or_default(),
        }
    }
}
