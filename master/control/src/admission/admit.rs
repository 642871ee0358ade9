//! Reading one job's description as a demand on the site, and as what its nodes will run.

use std::path::PathBuf;
use std::sync::Arc;

use topcluster_addl::Template;
use topcluster_engine::{Demand, Needs, Purpose, Refusal};
use topcluster_jsdl::{JobDescription, Located};
use topcluster_model::setup::ENTRYPOINT_COMMAND;
use topcluster_model::staging::Source;
use topcluster_model::{Name, NodeKind};
use topcluster_protocol::node::Payload;

use super::resumable::check_baseline;
use crate::applications::Offer;
use crate::error::refused;
use crate::{CommandError, Control, Submission, Submitter};

pub(crate) struct Admitted {
    pub(crate) name: Name,
    pub(crate) demand: Demand,
    pub(crate) submission: Submission,
}

fn value<T: Clone>(located: &Option<Located<T>>) -> Option<T> {
    located.as_ref().map(|located| located.value.clone())
}

fn line<T>(located: &Option<Located<T>>) -> Option<u32> {
    located.as_ref().map(|located| located.line)
}

impl Control {
    /// Changes nothing that is stored.
    pub(crate) fn admit(
        &mut self,
        submitter: &Submitter,
        offer: &Offer,
        purpose: Purpose,
        job: &JobDescription,
        is_member: bool,
    ) -> Result<Admitted, CommandError> {
        self.admit_from(submitter, offer, purpose, job, is_member).or_else(|refusal| {
            // Deprecating a version must not refuse the jobs that only it suits, as on another system.
            let all = offer.without_deprecations();
            let admitted = all.map(|all| self.admit_from(submitter, &all, purpose, job, is_member));
            admitted.and_then(Result::ok).ok_or(refusal)
        })
    }

    fn admit_from(
        &mut self,
        Submitter { name: owner, groups }: &Submitter,
        offer: &Offer,
        purpose: Purpose,
        job: &JobDescription,
        is_member: bool,
    ) -> Result<Admitted, CommandError> {
        check_description(owner, job)?;
        self.config.images.check(job, groups)?;
        let applications = self.resolve(offer, &job.applications)?;
        let payload = match purpose {
            Purpose::Payload => {
                let of_image = job.resources.image.as_ref().map(|_| ENTRYPOINT_COMMAND);
                payload(
                    job,
                    applications.named.iter().find_map(Template::default_command).or(of_image),
                )?
            }
            Purpose::Prepare => Payload::default(),
        };
        let name = job.name.clone().unwrap_or_else(|| default_name(job, &payload)).into();
        let is_batch_job = self.is_batch_job(job, is_member);
        let mut submission = Submission {
            project: value(&job.project),
            options: self.scheduler_options(job, is_batch_job)?,
            payload,
            templates: applications.pinned,
            ..Submission::default()
        };
        let resources = &job.resources;
        let needs_vm = resources.image.is_some() || resources.root.is_some();
        let own = self.as_written(resources);
        let mut demand = Demand {
            owner: owner.clone(),
            purpose,
            shape: own.map_or(resources.shape.value, |own| own.likely),
            open_shape: own.map(|own| own.open),
            memory_mib: own.map_or(value(&resources.memory_mib), |own| own.memory_mib),
            wall_time: value(&resources.wall_time),
            exclusive: resources.exclusive,
            rerunnable: job.rerunnable
                && !(self.totals.no_requeue_by_default && job.leaves_rerun_to_site),
            lane: lane(owner, job, &submission),
            is_batch_job,
            resumable: None,
            needs: Arc::new(Needs {
                os: value(&resources.os).map(Name::from),
                architecture: value(&resources.architecture).map(Name::from),
                hosts: self.addressed_hosts(resources),
                queue: value(&job.queue).map(Name::from),
                node_kind: needs_vm.then_some(NodeKind::Virtual).or(value(&resources.node_kind)),
                closeness: job.closeness,
                groups: self
                    .engine
                    .image_groups()
                    .iter()
                    .chain(self.config.images.groups().filter(|_| needs_vm))
                    .filter(|it| groups.contains(it))
                    .cloned()
                    .collect(),
                stack: applications.stack,
                image: value(&resources.image),
                root: resources.root.is_some(),
                takes_connections: resources.takes_connections,
                baseline: None,
            }),
        };
        if let Some(Located { value: asked, line }) = resources.resumable {
            self.make_resumable(&mut demand, asked, &[], line)?;
            // Its node counts only the time in which it runs.
            submission.payload.wall_time = demand.resumable.as_ref().map(|it| it.total_time);
            submission.payload.setup.own_allocation = true;
        }
        let why =
            resources.bare_metal_for.as_ref().map(|what| format!("; {what} needs bare metal"));
        self.engine.admit(&demand).map_err(|refusal| {
            refused(blamed_line(job, &refusal), format!("{refusal}{}", why.unwrap_or_default()))
        })?;
        check_baseline(&demand, line(&resources.resumable).unwrap_or(0))?;
        Ok(Admitted { name, demand, submission })
    }
}

fn check_description(owner: &str, job: &JobDescription) -> Result<(), CommandError> {
    if let Some(unsupported) = job.unsupported.first() {
        return Err(refused(unsupported.line, &unsupported.value));
    }
    if let Some(user) = job.command.user.as_ref().filter(|user| user.value != owner) {
        let message = format!("a job runs as its submitter, `{owner}`, not as `{}`", user.value);
        return Err(refused(user.line, message));
    }
    for transfer in &job.setup.staging {
        if let Some(Source::Submitter(path, None)) = &transfer.source {
            let message =
                format!("{path:?} is a file of the submitter's, and is not among the `uploads`");
            return Err(refused(0, message));
        }
    }
    Ok(())
}

fn payload(job: &JobDescription, default_command: Option<&str>) -> Result<Payload, CommandError> {
    let command = &job.command;
    let executable =
        command.executable.clone().or(default_command.map(Into::into)).ok_or_else(|| {
            let message = "the job names no executable, and its application has no default command";
            refused(job.applications.first().map_or(0, |it| it.line), message)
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
    let terms = submission.options.arguments.iter().filter_map(|argument| {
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
    let name = match job.applications.first() {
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
        Refusal::NoKernel => line(&resources.image),
        Refusal::NoBridge => line(&resources.os),
        Refusal::NodeKind { .. } => line(&resources.node_kind),
        Refusal::Application { label, .. } => {
            let name = label.split('/').next().unwrap_or_default();
            let mut named = job.applications.iter();
            named.find(|it| it.value.name.eq_ignore_ascii_case(name)).map(|it| it.line)
        }
        Refusal::Combination { .. } => job.applications.last().map(|it| it.line),
        Refusal::Memory { .. } => line(&resources.memory_mib),
        Refusal::CoresPerNode { .. } | Refusal::Nodes { .. } | Refusal::Cores { .. } => {
            Some(resources.shape.line)
        }
    };
    found.unwrap_or(0)
}
