//! From a job description to an accepted job, or to a refusal that points into the document.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topcluster_engine::{Demand, Name, Needs, Purpose, Refusal};
use topcluster_jsdl::{Application, JobDescription, Located, Resources};
use topcluster_model::setup::HoldOptions;
use topcluster_model::{JobId, Shape};
use topcluster_protocol::node::Payload;

use crate::applications::{Pinned, Resolved};
use crate::state::State;
use crate::store::StoreError;
use crate::views::{Preparation, Problem};

/// What a job runs. The engine's record has the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Submission {
    pub(crate) name: String,
    pub(crate) project: Option<String>,
    pub(crate) hold: HoldOptions,
    pub(crate) payload: Payload,
    /// Absent if it names no application, or one that only admins install.
    pub(crate) templates: Option<Pinned>,
    pub(crate) forecast: Option<crate::sizing::Forecast>,
    /// Its dependencies on the scheduler's own jobs, in the scheduler's words. A member has its sweep's.
    #[serde(default)]
    pub(crate) awaits: Option<String>,
    /// Of an array.
    #[serde(default)]
    pub(crate) indices: Option<topcluster_jsdl::Array>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SubmitError {
    #[error("{}", .0.message)]
    Refused(Problem),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Sorts as the ids do.
pub(crate) fn job_key(id: JobId) -> [u8; 8] {
    id.0.to_be_bytes()
}

pub(crate) fn refused(line: u32, message: impl Into<String>) -> SubmitError {
    SubmitError::Refused(Problem::at(line, message))
}

fn value<T: Clone>(located: &Option<Located<T>>) -> Option<T> {
    located.as_ref().map(|located| located.value.clone())
}

fn line<T>(located: &Option<Located<T>>) -> Option<u32> {
    located.as_ref().map(|located| located.line)
}

impl State {
    pub(crate) fn submit(
        &mut self,
        owner: &str,
        purpose: Purpose,
        job: &JobDescription,
    ) -> Result<JobId, SubmitError> {
        // Only admins prepare nodes, and they may with any image.
        let groups = self.engine.image_groups().iter().filter(|_| purpose == Purpose::Prepare);
        let groups = Vec::from_iter(groups.cloned());
        let (demand, submission) = self.admit(owner, &groups, purpose, job)?;
        Ok(self.accept(demand, &submission)?)
    }

    /// Changes nothing that is stored.
    pub(crate) fn admit(
        &mut self,
        owner: &str,
        groups: &[Name],
        purpose: Purpose,
        job: &JobDescription,
    ) -> Result<(Demand, Submission), SubmitError> {
        if let Some(unsupported) = job.unsupported.first() {
            return Err(refused(unsupported.line, &unsupported.value));
        }
        if let Some(user) = job.command.user.as_ref().filter(|user| user.value != owner) {
            let message =
                format!("a job runs as its submitter, `{owner}`, not as `{}`", user.value);
            return Err(refused(user.line, message));
        }
        crate::files::require_uploads(job)?;
        self.admit_passwords(&job.setup.staging).map_err(|error| refused(0, error.to_string()))?;
        let application = match &job.application {
            Some(Located { value: Application { name, version }, line }) => {
                let resolved = self.resolve_application(name, version.as_deref());
                resolved.map_err(|error| refused(*line, error.to_string()))?
            }
            None => Resolved::default(),
        };
        let payload = match purpose {
            Purpose::Payload => payload(job, application.default_command)?,
            Purpose::Prepare => Payload::default(),
        };
        let name = job.name.clone().unwrap_or_else(|| default_name(job, &payload));
        let submission = Submission {
            name,
            project: value(&job.project),
            hold: self.hold_options(job)?,
            payload,
            templates: application.pinned,
            forecast: None,
            awaits: None,
            indices: None,
        };
        let resources = &job.resources;
        let own = self.as_written(resources);
        let demand = Demand {
            owner: owner.into(),
            purpose,
            shape: own.map_or(resources.shape.value, |own| own.likely),
            open_shape: own.map(|own| own.open),
            memory_mib: own.map_or(value(&resources.memory_mib), |own| own.memory_mib),
            wall_time: value(&resources.wall_time),
            exclusive: resources.exclusive,
            rerunnable: job.rerunnable && (self.requeues_by_default || !job.leaves_rerun_to_site),
            lane: lane(owner, job, &submission),
            is_batch_job: self.is_batch_job(job),
            needs: Arc::new(Needs {
                os: value(&resources.os).map(Name::from),
                architecture: value(&resources.architecture).map(Name::from),
                hosts: self.addressed_hosts(resources),
                queue: value(&job.queue).map(Name::from),
                node_kind: value(&resources.node_kind),
                closeness: job.closeness,
                groups: self
                    .engine
                    .image_groups()
                    .iter()
                    .filter(|it| groups.contains(it))
                    .cloned()
                    .collect(),
                stack: application.stack,
            }),
        };
        let why =
            resources.bare_metal_for.as_ref().map(|what| format!("; {what} needs bare metal"));
        self.engine.admit(&demand).map_err(|refusal| {
            refused(blamed_line(job, &refusal), format!("{refusal}{}", why.unwrap_or_default()))
        })?;
        Ok((demand, submission))
    }
}

fn payload(job: &JobDescription, default_command: Option<String>) -> Result<Payload, SubmitError> {
    let command = &job.command;
    let executable = command.executable.clone().or(default_command).ok_or_else(|| {
        let message = "the job names no executable, and its application has no default command";
        refused(line(&job.application).unwrap_or(0), message)
    })?;
    let path = |path: &Option<String>| path.as_ref().map(PathBuf::from);
    Ok(Payload {
        executable,
        arguments: command.arguments.clone(),
        environment: command.environment.clone(),
        working_directory: path(&command.working_directory),
        input: path(&command.input),
        output: path(&command.output),
        error: path(&command.error),
        wall_time: value(&job.resources.wall_time),
        setup: job.setup.clone(),
        is_service: false,
    })
}

/// Limits belong to a user's account, QOS and queue. A job that waits for a time, a reservation or
/// another job is kept apart too, since it stays pending however many cores are free.
fn lane(owner: &str, job: &JobDescription, submission: &Submission) -> Name {
    let terms = submission.hold.arguments.iter().filter_map(|argument| {
        match argument.split('=').next()? {
            "--qos" | "--reservation" => Some(argument.as_str()),
            name @ ("--begin" | "-a") => Some(name),
            _ => None,
        }
    });
    let (account, queue) = (&submission.project, value(&job.queue));
    format!("{owner} {account:?} {queue:?} {:?} {}", Vec::from_iter(terms), job.order.is_some())
        .into()
}

fn default_name(job: &JobDescription, payload: &Payload) -> String {
    let name = match &job.application {
        Some(application) => &application.value.name,
        None => payload.executable.rsplit('/').next().unwrap_or_default(),
    };
    name.chars().take(topcluster_jsdl::MAX_NAME_BYTES / 4).collect()
}

fn blamed_line(job: &JobDescription, refusal: &Refusal) -> u32 {
    let resources = &job.resources;
    let found = match refusal {
        Refusal::NoHosts => None,
        Refusal::Queue { .. } => line(&job.queue),
        Refusal::WallTime { .. } => line(&resources.wall_time),
        Refusal::Hosts { .. } => line(&resources.hosts),
        Refusal::Architecture { .. } => line(&resources.architecture),
        Refusal::Os { .. } | Refusal::Restricted { .. } => line(&resources.os),
        Refusal::NodeKind { .. } => line(&resources.node_kind),
        Refusal::Application { .. } => line(&job.application),
        Refusal::Memory { .. } => line(&resources.memory_mib),
        Refusal::CoresPerNode { .. } | Refusal::Nodes { .. } | Refusal::Cores { .. } => {
            Some(resources.shape.line)
        }
    };
    found.unwrap_or(0)
}

impl From<Preparation> for JobDescription {
    fn from(preparation: Preparation) -> Self {
        let application = preparation.application.as_deref().map(Application::labelled);
        let cores_each = preparation.cores.unwrap_or(1).max(1);
        Self {
            name: Some("topcluster-prepare".into()),
            application: application.map(Located::nowhere),
            resources: Resources {
                shape: Located::nowhere(Shape::Nodes { nodes: 1, cores_each }),
                memory_mib: preparation.memory_mib.map(Located::nowhere),
                os: preparation.os.map(Located::nowhere),
                hosts: preparation.host.map(|host| Located::nowhere(vec![host])),
                node_kind: preparation.kind.map(Located::nowhere),
                ..Resources::default()
            },
            ..Self::default()
        }
    }
}
