//! A service's nodes as jobs.

use std::sync::Arc;

use topcluster_engine::Purpose;
use topcluster_jsdl::{Application, Command, JobDescription, Located, Resources};
use topcluster_model::{JobId, Name, Shape};
use topcluster_services::{NodeJob, NodeJobs, NodeNeeds, Service};

use super::deployed::NodeTemplate;
use crate::admission::Admitted;
use crate::error::refused;
use crate::{CommandError, Control, Outcome, ServiceKey, Submitter};

pub(super) struct Nodes<'a> {
    pub(super) control: &'a mut Control,
    pub(super) key: &'a ServiceKey,
    pub(super) template: &'a NodeTemplate,
}

impl Control {
    pub(super) fn node_template(
        &mut self,
        owner: &Submitter,
        service: &Service,
    ) -> Result<NodeTemplate, CommandError> {
        let needs = service.node_needs().map_err(|error| refused(error.line, error.to_string()))?;
        let job = description(service.name(), &needs);
        let offer = self.offer();
        let Admitted { demand, mut submission, .. } =
            self.admit(owner, &offer, Purpose::Payload, &job, false)?;
        submission.payload.is_service = true;
        Ok(NodeTemplate { demand, submission: Arc::new(submission) })
    }
}

/// A lost node's job is not run again: its replacement is placed with the others in mind.
fn description(name: &str, needs: &NodeNeeds) -> JobDescription {
    fn at<T>(line: u32) -> impl Fn(T) -> Located<T> {
        move |value| Located { value, line }
    }
    let NodeNeeds { line, cores, memory_mib, wall_time, os, kind, queue, project, .. } =
        needs.clone();
    JobDescription {
        name: Some(name.into()),
        project: project.map(at(line)),
        queue: queue.map(at(line)),
        applications: Vec::from_iter(
            needs.applications.iter().map(|(label, line)| at(*line)(Application::labelled(label))),
        ),
        command: Command { executable: Some("topcluster-node".into()), ..Command::default() },
        resources: Resources {
            shape: at(line)(Shape::Nodes { nodes: 1, cores_each: cores }),
            memory_mib: Some(at(line)(memory_mib)),
            wall_time: Some(at(line)(wall_time)),
            os: os.map(at(line)),
            node_kind: kind.map(at(line)),
            takes_connections: true,
            ..Resources::default()
        },
        rerunnable: false,
        ..JobDescription::default()
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum NodeRefused {
    #[error("its owner has {0} jobs, which is the site's limit")]
    TooManyJobs(usize),
    #[error(transparent)]
    Other(CommandError),
}

impl NodeJobs for Nodes<'_> {
    type Refusal = NodeRefused;

    fn job(&self, id: JobId) -> NodeJob {
        let Some(job) = self.control.job(id) else {
            let reason =
                self.control.services.nodes.get(&id).and_then(|(_, reason)| reason.clone());
            return NodeJob::Ended { reason: reason.unwrap_or_else(|| "its job has ended".into()) };
        };
        let Some(alloc) = self.control.allocation_of(job) else { return NodeJob::Waiting };
        // A job that has not started may yet be tried again.
        match (
            alloc.ending().filter(|_| alloc.marks.started.is_some()),
            alloc.nodes.first().zip(alloc.marks.bound),
        ) {
            (Some(ending), _) => NodeJob::Ended { reason: Outcome::from(ending).to_string() },
            (None, Some((node, bound))) => {
                let host = self.control.engine.host(node.host);
                let (since, is_drained) = (bound.since_epoch(), host.health.drained.is_some());
                NodeJob::Placed { host: host.name.to_string(), since, is_drained }
            }
            (None, None) => NodeJob::Waiting,
        }
    }

    fn hosts(&mut self) -> Vec<String> {
        self.control
            .engine
            .hosts_for(&self.template.demand)
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    fn request(&mut self, hosts: Vec<String>) -> Result<JobId, NodeRefused> {
        let mut demand = self.template.demand.clone();
        if !hosts.is_empty() {
            Arc::make_mut(&mut demand.needs).hosts =
                Some(hosts.into_iter().map(Name::from).collect());
        }
        match self.control.enqueue(
            self.key.name.as_str().into(),
            demand,
            self.template.submission.clone(),
        ) {
            Ok(accepted) => Ok(accepted.id),
            Err(CommandError::TooManyJobs(most)) => Err(NodeRefused::TooManyJobs(most)),
            Err(other) => Err(NodeRefused::Other(other)),
        }
    }

    fn widen(&mut self, id: JobId) {
        let Some(job) = self.control.job_mut(id) else { return };
        Arc::make_mut(&mut Arc::make_mut(&mut job.demand).needs).hosts = None;
        let (allocation, demand) = (job.attempt(), job.demand.clone());
        self.control.engine.redirect(allocation, demand);
    }

    fn cancel(&mut self, id: JobId) {
        self.control.cancel(id);
    }
}
