//! A deployment on a site that runs in virtual time.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use topcluster_model::JobId;
use topcluster_model::service::{Assigned, Assignment, Observation, Observed, Usage};
use topcluster_services::views::{NodeState, ServiceStatus};
use topcluster_services::{Deployment, NodeJob, Site, Speaker};

use crate::service;

const STEP: Duration = Duration::from_secs(1);
/// From a job's start to its first report.
const BOOT: Duration = Duration::from_secs(20);

pub(crate) struct Job {
    allowed: Vec<String>,
    pub(crate) state: NodeJob,
    pub(crate) assignment: Option<Assignment>,
    pub(crate) is_cut_off: bool,
    pub(crate) was_cancelled: bool,
}

#[derive(Default)]
pub(crate) struct Cluster {
    /// Those that are up, each with the nodes that it has room for.
    pub(crate) hosts: BTreeMap<String, usize>,
    /// A job's id is its index.
    pub(crate) jobs: Vec<Job>,
}

pub(crate) struct World {
    pub(crate) now: Duration,
    pub(crate) deployment: Deployment,
    pub(crate) cluster: Cluster,
    pub(crate) hit_rate: Result<f64, String>,
    pub(crate) usage: Option<Usage>,
    stored: String,
}

impl Site for Cluster {
    fn job(&self, id: JobId) -> NodeJob {
        self.jobs[id.0 as usize].state.clone()
    }

    fn hosts(&mut self) -> Vec<String> {
        self.hosts.keys().cloned().collect()
    }

    fn request(&mut self, allowed: Vec<String>) -> Result<JobId, String> {
        let (state, assignment) = (NodeJob::Waiting, None);
        self.jobs.push(Job { allowed, state, assignment, is_cut_off: false, was_cancelled: false });
        Ok(JobId(self.jobs.len() as u64 - 1))
    }

    fn widen(&mut self, id: JobId) {
        self.jobs[id.0 as usize].allowed.clear();
    }

    fn cancel(&mut self, id: JobId) {
        self.jobs[id.0 as usize].was_cancelled = true;
        self.end(id, "cancelled");
    }
}

impl Cluster {
    pub(crate) fn end(&mut self, id: JobId, reason: &str) {
        self.jobs[id.0 as usize].state = NodeJob::Ended { reason: reason.into() };
    }

    /// Packs jobs onto the first host with room, as schedulers like to.
    fn schedule(&mut self, now: Duration) {
        for index in 0..self.jobs.len() {
            let Job { allowed, state: NodeJob::Waiting, .. } = &self.jobs[index] else { continue };
            let fits = |(name, room): &(&String, &usize)| {
                let is_here = |job: &&Job| matches!(&job.state, NodeJob::Placed { host, .. } if host == *name);
                (allowed.is_empty() || allowed.contains(name))
                    && self.jobs.iter().filter(is_here).count() < **room
            };
            if let Some((host, _)) = self.hosts.iter().find(fits) {
                self.jobs[index].state =
                    NodeJob::Placed { host: host.clone(), since: now, is_drained: false };
            }
        }
    }
}

impl World {
    /// Hosts `h1` and so on, with room for four nodes each.
    pub(crate) fn new(file: &str, hosts: usize) -> Self {
        let hosts = (1..=hosts).map(|number| (format!("h{number}"), 4)).collect();
        Self {
            now: Duration::from_secs(1_000_000),
            deployment: Deployment::new(service(file)),
            cluster: Cluster { hosts, jobs: Vec::new() },
            hit_rate: Ok(0.0),
            usage: None,
            stored: String::new(),
        }
    }

    pub(crate) fn run(&mut self, seconds: u64) {
        self.run_checking(seconds, |_| {});
    }

    pub(crate) fn run_checking(&mut self, seconds: u64, mut check: impl FnMut(&ServiceStatus)) {
        for _ in 0..seconds {
            self.now += STEP;
            if let Some(question) = self.deployment.tend(self.now, &mut self.cluster) {
                self.deployment.adopt(self.now, question.answer());
            }
            self.cluster.schedule(self.now);
            (0..self.cluster.jobs.len()).for_each(|index| self.report(index));
            if self.deployment.take_changed() {
                self.stored = serde_json::to_string(&self.deployment).unwrap();
            }
            check(&self.status());
        }
    }

    /// Instances are healthy by the next report, unless their command is `false`.
    fn report(&mut self, index: usize) {
        let (id, job) = (JobId(index as u64), &mut self.cluster.jobs[index]);
        if job.is_cut_off
            || !matches!(job.state, NodeJob::Placed { since, .. } if self.now >= since + BOOT)
        {
            return;
        }
        let observe = |assigned: &Assigned| {
            let healthy = if assigned.program.command == "false" { 0 } else { assigned.instances };
            Observed { port: 2000, healthy, usage: self.usage, ..Observed::default() }
        };
        let held = job.assignment.as_ref();
        let said = Observation {
            components: held.iter().flat_map(|it| &it.components).map(observe).collect(),
            hit_rate: held.and_then(|it| it.meter.as_ref()).map(|_| self.hit_rate.clone()),
        };
        let address = Ipv4Addr::new(10, 0, 0, index as u8).into();
        job.assignment = self.deployment.hear(self.now, Speaker { job: id, address }, said);
        if job.assignment.is_none() {
            self.cluster.end(id, "exit code 0");
        }
    }

    pub(crate) fn restart_master(&mut self, away: Duration) {
        self.now += away;
        self.deployment = serde_json::from_str(&self.stored).unwrap();
        self.deployment.resume(self.now);
    }

    pub(crate) fn status(&self) -> ServiceStatus {
        self.deployment.status(self.now, "alice")
    }

    /// Of the nodes that serve, sorted.
    pub(crate) fn hosts(&self) -> String {
        let nodes = self.status().nodes.into_iter().filter(|node| node.state == NodeState::Serving);
        let mut hosts: Vec<_> = nodes.filter_map(|node| node.host).collect();
        hosts.sort();
        hosts.join(" ")
    }
}
