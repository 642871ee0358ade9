//! Hosts that get no new jobs: those that an admin drained, and those that keep failing.

use std::time::Duration;

use topcluster_model::{Obtained, VmId, VmLoss};

use crate::hosts::{Health, SetAside};
use crate::timer::Timer;
use crate::{Allocation, Engine, HostId};

/// This many different jobs must fail, so that a job which can run nowhere closes no host.
const FAILED_JOBS: usize = 3;
/// A job's owner can bring about its node's failure, so nothing is set aside for longer than this.
const SET_ASIDE_FOR: Duration = Duration::from_secs(15 * 60);

impl Engine {
    pub(crate) fn drain(&mut self, host: HostId, reason: Option<String>) {
        self.cluster.host_mut(host).health = Health { drained: reason, ..Health::default() };
        self.host_changed(host);
    }

    pub(crate) fn return_to_service(&mut self, host: HostId) {
        self.cluster.host_mut(host).health.set_aside.clear();
        self.host_changed(host);
    }

    /// A pooled VM that does not resume is replaced, and says nothing about its image.
    pub(crate) fn blame_for_vm(&mut self, vm: VmId, cause: &VmLoss) {
        if !matches!(cause, VmLoss::KeeperLeft | VmLoss::OutOfMemory) {
            self.with_node_of(vm, |engine, alloc, rank| {
                let node = alloc.node_mut(rank);
                if !node.is_being_obtained() || node.obtained == Some(Obtained::Cold) {
                    engine.blame(alloc, rank, &cause.to_string());
                }
            });
        }
    }

    pub(super) fn blame(&mut self, alloc: &Allocation, rank: u32, reason: &str) {
        // A job's own image, its root or its checkpoint says nothing about the site's image.
        let is_sites = !alloc.demand.needs.is_untrusted() && alloc.demand.checkpoint().is_none();
        let counts = alloc.ending().is_none() && is_sites;
        let Some(node) = alloc.nodes.get(rank as usize).filter(|_| counts) else {
            return;
        };
        let (host, image) = (node.host, node.image.clone());
        let health = &mut self.cluster.host_mut(host).health;
        let failure = (image.clone(), alloc.id.job);
        if !health.failures.contains(&failure) {
            health.failures.push(failure);
        }
        if health.failures.iter().filter(|(on, _)| *on == image).count() >= FAILED_JOBS {
            health.failures.retain(|(on, _)| *on != image);
            health.set_aside.retain(|earlier| earlier.image != image);
            health.set_aside.push(SetAside { image, reason: reason.into() });
            self.timers.set(Timer::ReturnToService(host), self.now + SET_ASIDE_FOR);
            self.host_changed(host);
        }
    }

    pub(super) fn credit_hosts(&mut self, alloc: &Allocation) {
        for node in &alloc.nodes {
            self.cluster.host_mut(node.host).health.failures.retain(|(on, _)| *on != node.image);
        }
    }
}
