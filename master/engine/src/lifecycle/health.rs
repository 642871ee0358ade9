//! Hosts that get no new jobs: those that an admin drained, and those that keep failing.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::{JobId, NodeId, VmId};

use crate::job::Step;
use crate::timers::Timer;
use crate::{Engine, HostId, Image, Job, Name, Obtained, Vm, VmLoss};

/// Different jobs, so that one which cannot run anywhere closes no host.
const FAILED_JOBS: usize = 3;
/// A job's owner can bring about its node's failure, so no verdict lasts.
const PROBATION: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Health {
    /// The admin's reason.
    pub drained: Option<String>,
    #[serde(skip)]
    pub set_aside: Vec<SetAside>,
    /// The jobs that failed on an image, or on the bare metal, since one last started there.
    #[serde(skip)]
    failures: Vec<(Option<Name>, JobId)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetAside {
    /// Absent for the bare metal.
    pub image: Option<Name>,
    /// Of the last failure.
    pub reason: String,
}

impl Health {
    pub(crate) fn serves(&self, image: Option<&Image>) -> bool {
        let image = image.map(|image| &image.name);
        self.drained.is_none() && self.set_aside.iter().all(|it| it.image.as_ref() != image)
    }
}

impl Engine {
    pub(crate) fn drain(&mut self, host: HostId, reason: Option<String>) {
        self.site.host_mut(host).health = Health { drained: reason, ..Health::default() };
        self.host_changed(host);
    }

    pub(crate) fn pardon(&mut self, host: HostId) {
        self.site.host_mut(host).health.set_aside.clear();
        self.host_changed(host);
    }

    /// A pooled VM that does not resume is replaced, and says nothing of the image.
    pub(crate) fn blame_for_vm(&mut self, vm: VmId, cause: &VmLoss) {
        let (Some(id), VmLoss::Other(reason)) = (self.pool.vms.get(&vm).and_then(Vm::node), cause)
        else {
            return;
        };
        let node = self.job_at(id.attempt).and_then(|job| job.attempt.nodes.get(id.rank as usize));
        if node.is_some_and(|it| it.step != Step::Obtaining || it.obtained == Some(Obtained::Cold))
        {
            self.blame(id, reason);
        }
    }

    pub(crate) fn blame(&mut self, id: NodeId, reason: &str) {
        let job = self.job_at(id.attempt).filter(|job| job.attempt.ending.is_none());
        let Some(node) = job.and_then(|job| job.attempt.nodes.get(id.rank as usize)) else {
            return;
        };
        let (host, image) = (node.host, node.image.clone());
        let health = &mut self.site.host_mut(host).health;
        let failure = (image.clone(), id.attempt.job);
        if !health.failures.contains(&failure) {
            health.failures.push(failure);
        }
        if health.failures.iter().filter(|(on, _)| *on == image).count() >= FAILED_JOBS {
            health.failures.retain(|(on, _)| *on != image);
            health.set_aside.retain(|earlier| earlier.image != image);
            health.set_aside.push(SetAside { image, reason: reason.into() });
            self.timers.set(Timer::Pardon(host), self.now + PROBATION);
            self.host_changed(host);
        }
    }

    pub(super) fn credit_hosts(&mut self, job: &Job) {
        for node in &job.attempt.nodes {
            self.site.host_mut(node.host).health.failures.retain(|(on, _)| *on != node.image);
        }
    }
}
