//! The signs by which monitoring tells that a site is in trouble.

use std::time::Duration;

use topcluster_engine::{AllocationState, Host, Time};

use crate::{Control, Job, JobState};

pub struct Vitals {
    /// When this run of the master began.
    pub began: Time,
    /// When the scheduler last listed its hosts in this run. It is asked every minute.
    pub scheduler_seen: Option<Time>,
    /// The hosts on which an image or the bare metal is set aside.
    pub failing_hosts: usize,
    /// The hosts that have no agent or are down in the scheduler, though nobody has drained them.
    pub lost_hosts: usize,
    /// The jobs that wait for nothing but hosts.
    pub ready_jobs: usize,
    /// The attempts of open jobs that were cut short, which the totals have only once they end.
    pub open_requeues: usize,
    /// How long the slowest allocation has been giving back its nodes.
    pub longest_release: Duration,
}

impl Control {
    pub fn vitals(&self) -> Vitals {
        let failing = self.engine.hosts().filter(|(_, host)| !host.health.set_aside.is_empty());
        let allocations = self.engine.allocations();
        let releasing =
            allocations.filter(|it| matches!(it.state, AllocationState::Releasing { .. }));
        let is_ready = |job: &Job| match self.allocation_of(job) {
            Some(alloc) => !alloc.had_hosts(),
            None => matches!(job.state, JobState::Queued),
        };
        Vitals {
            began: self.began,
            scheduler_seen: self.scheduler_seen,
            failing_hosts: failing.count(),
            lost_hosts: self.engine.hosts().filter(|(_, host)| is_lost(host)).count(),
            ready_jobs: self.jobs.values().filter(|job| is_ready(job)).count(),
            open_requeues: self.jobs.values().map(|job| job.faults.len()).sum(),
            longest_release: releasing.map(|it| self.now - it.since).max().unwrap_or_default(),
        }
    }
}

fn is_lost(host: &Host) -> bool {
    let in_use = host.listing.as_ref().filter(|it| !it.is_drained && host.health.drained.is_none());
    in_use.is_some_and(|listing| listing.closed.is_some() || !host.connected && !listing.asleep)
}
