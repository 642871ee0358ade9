//! A service's nodes as jobs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topcluster_engine::{Demand, Event, Name, Purpose};
use topcluster_jsdl::{Application, Command, JobDescription, Located, Resources};
use topcluster_model::{JobId, Shape};
use topcluster_services::{NodeJob, NodeNeeds, Service, Site};

use crate::state::{State, now};
use crate::submission::{Submission, SubmitError, refused};

/// The job of each node, with the applications' templates as they were at the deployment.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct NodeTemplate {
    demand: Demand,
    submission: Submission,
}

pub(super) struct Nodes<'a> {
    pub(super) state: &'a mut State,
    pub(super) template: &'a NodeTemplate,
}

impl State {
    pub(super) fn node_template(
        &mut self,
        owner: &str,
        groups: &[Name],
        service: &Service,
    ) -> Result<NodeTemplate, SubmitError> {
        let needs = service.node_needs().map_err(|error| refused(error.line, error.cause))?;
        let mut job = description(service.name(), &needs);
        let (mut demand, mut submission) = self.admit(owner, groups, Purpose::Payload, &job)?;
        // One by one first, so that a refusal has the application's own line.
        let mut wanted = Vec::new();
        for (label, line) in &needs.applications {
            let value = Application::labelled(label);
            wanted.push(value.clone());
            job.application = Some(Located { value, line: *line });
            self.admit(owner, groups, Purpose::Payload, &job)?;
        }
        if let Some((_, line)) = needs.applications.last() {
            let all =
                self.resolve_together(&wanted).map_err(|it| refused(*line, it.to_string()))?;
            (Arc::make_mut(&mut demand.needs).stack, submission.templates) =
                (all.stack, all.pinned);
            self.engine.admit(&demand).map_err(|refusal| refused(*line, refusal.to_string()))?;
        }
        submission.payload.is_service = true;
        Ok(NodeTemplate { demand, submission })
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
        command: Command { executable: Some("topcluster-node".into()), ..Command::default() },
        resources: Resources {
            shape: at(line)(Shape::Nodes { nodes: 1, cores_each: cores }),
            memory_mib: Some(at(line)(memory_mib)),
            wall_time: Some(at(line)(wall_time)),
            os: os.map(at(line)),
            node_kind: kind.map(at(line)),
            ..Resources::default()
        },
        rerunnable: false,
        ..JobDescription::default()
    }
}

impl Site for Nodes<'_> {
    fn job(&self, id: JobId) -> NodeJob {
        let job = match self.state.job(id) {
            Ok(Some(job)) => job,
            Ok(None) => return NodeJob::Ended { reason: "it is no longer on record".into() },
            Err(error) => return NodeJob::Ended { reason: error.to_string() },
        };
        let attempt = &job.attempt;
        // One that has not started may yet be tried again.
        let is_over = attempt.marks.started.is_some() || self.state.engine.job(id).is_none();
        match attempt.nodes.first().zip(attempt.marks.bound) {
            _ if is_over && attempt.ending.is_some() => {
                NodeJob::Ended { reason: self.state.detail(&job) }
            }
            Some((node, bound)) => {
                let host = self.state.engine.host(node.host);
                let (since, is_drained) = (bound.since_epoch(), host.health.drained.is_some());
                NodeJob::Placed { host: host.name.to_string(), since, is_drained }
            }
            None => NodeJob::Waiting,
        }
    }

    fn hosts(&mut self) -> Vec<String> {
        self.state.engine.hosts_for(&self.template.demand).iter().map(ToString::to_string).collect()
    }

    fn request(&mut self, hosts: Vec<String>) -> Result<JobId, String> {
        let (mut demand, most) =
            (self.template.demand.clone(), self.state.config.jobs.max_per_user);
        if self.state.open_count(&demand.owner) >= most {
            return Err(format!("its owner has {most} jobs, which is the site's limit"));
        }
        if !hosts.is_empty() {
            Arc::make_mut(&mut demand.needs).hosts =
                Some(hosts.into_iter().map(Name::from).collect());
        }
        self.state.engine.admit(&demand).map_err(|refusal| refusal.to_string())?;
        self.state.accept(demand, &self.template.submission).map_err(|error| error.to_string())
    }

    fn widen(&mut self, id: JobId) {
        self.state.engine.allow_any_host(now(), id);
    }

    fn cancel(&mut self, id: JobId) {
        self.state.handle(Event::Cancel(id));
    }
}
