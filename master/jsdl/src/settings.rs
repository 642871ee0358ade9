//! What directives and JSON keys say. Later ones replace earlier ones, and all override JSDL.

use std::collections::BTreeMap;
use std::time::Duration;

use topcluster_model::setup::{Slot, Terminal};
use topcluster_model::staging::{Source, Transfer, Upload};
use topcluster_model::{Closeness, Dependency, NodeKind, SchedulerKind};

use crate::array::Array;
use crate::counts::{Counts, Memory};
use crate::description::{Application, Command, Directive, JobDescription, Located};
use crate::error::{Cause, ReadError, Result};
use crate::limits::{MAX_APPLICATIONS, MAX_NAME_BYTES};
use crate::notes::Notes;
use crate::order::Order;
use crate::own_image::{self, ImageSettings};
use crate::resumable::ResumableSettings;
use crate::script::Batch;
use crate::submitter::Submitter;

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) notes: Notes,
    pub(crate) name: Option<String>,
    pub(crate) project: Option<Located<String>>,
    pub(crate) queue: Option<Located<String>>,
    /// An empty list takes away those of the JSDL, as an empty `os` does its system.
    pub(crate) applications: Option<Vec<Located<Application>>>,
    pub(crate) command: Command,
    pub(crate) counts: Counts,
    pub(crate) wall_time: Option<Located<Duration>>,
    pub(crate) os: Option<Located<String>>,
    pub(crate) own: ImageSettings,
    pub(crate) resumable: ResumableSettings,
    pub(crate) architecture: Option<Located<String>>,
    pub(crate) hosts: Option<Located<Vec<String>>>,
    pub(crate) excluded_hosts: Vec<String>,
    pub(crate) node_kind: Option<Located<NodeKind>>,
    pub(crate) gpus_per_node: Option<Located<u32>>,
    pub(crate) bare_metal: Option<Located<String>>,
    pub(crate) closeness: Closeness,
    pub(crate) exclusive: Option<bool>,
    pub(crate) rerunnable: Option<bool>,
    pub(crate) held: bool,
    pub(crate) waits: bool,
    pub(crate) is_parsable: bool,
    pub(crate) is_quiet: bool,
    pub(crate) order: Option<Located<Order>>,
    pub(crate) dependencies: Vec<Located<Dependency>>,
    pub(crate) directives: Vec<Located<Directive>>,
    pub(crate) array: Option<Located<Array>>,
    pub(crate) max_running: Option<u32>,
    pub(crate) batch: Option<Batch>,
    pub(crate) terminal: Option<Terminal>,
    pub(crate) staging: Vec<Transfer>,
    pub(crate) uploads: BTreeMap<String, Upload>,
    pub(crate) submitter: Submitter,
}

fn replace<T: Clone>(value: &mut Option<T>, newer: &Option<T>) {
    if newer.is_some() {
        value.clone_from(newer);
    }
}

/// Names are shown in everyone's tables, and Slurm refuses longer ones.
fn check_names(job: &JobDescription) -> Result<()> {
    let located = [("account", &job.project), ("queue", &job.queue)].into_iter();
    let located = located.filter_map(|(what, it)| it.as_ref().map(|it| (what, &it.value, it.line)));
    let mut names = job.name.iter().map(|name| ("name", name, 0)).chain(located);
    names.find(|(_, name, _)| name.len() > MAX_NAME_BYTES).map_or(Ok(()), |(what, name, line)| {
        let what = format!("the job's {what} has {} bytes, which", name.len());
        Err(Cause::OverLimit { what, limit: MAX_NAME_BYTES as u64 }.on_line(line))
    })
}

pub(crate) fn check_count(applications: &[Located<Application>]) -> Result<()> {
    applications.get(MAX_APPLICATIONS).map_or(Ok(()), |extra| {
        let what = "the number of applications".into();
        Err(Cause::OverLimit { what, limit: MAX_APPLICATIONS as u64 }.on_line(extra.line))
    })
}

impl Settings {
    pub(crate) fn set_array(&mut self, line: u32, option: &str, text: &str) -> Result<()> {
        let (value, limit) = Array::parse(line, option, text)?;
        self.array = Some(Located { value, line });
        replace(&mut self.max_running, &limit);
        Ok(())
    }

    /// A system and an image take each other's place.
    pub(crate) fn set_os(&mut self, Located { value, line }: Located<&str>) {
        self.os = Some(Located { value: value.trim().to_lowercase(), line });
        self.own.image = Some(Located { value: None, line });
    }

    pub(crate) fn set_image(&mut self, image: Located<&str>) -> Result<()> {
        self.os = Some(Located { value: String::new(), line: image.line });
        self.own.set_image(image)
    }

    /// Checks that the settings fit together. `jsdl_sweeps` is absent if there is no JSDL.
    pub(crate) fn check_whole(&self, jsdl_sweeps: Option<bool>) -> Result<()> {
        let runs = self.command.executable.is_some()
            || self.applications.iter().any(|it| !it.is_empty())
            || self.own.has_image();
        match (&self.array, jsdl_sweeps) {
            (Some(array), Some(true)) => {
                Err(ReadError::unusable(array.line, "a sweep cannot also be an array"))
            }
            (_, None) if !runs => {
                let sentence =
                    "there is nothing to run: give a script, executable, application or image";
                Err(ReadError::unusable(1, sentence))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn apply(
        &self,
        job: &mut JobDescription,
        index: u64,
        warnings: &mut Vec<Located<String>>,
    ) -> Result<()> {
        replace(&mut job.name, &self.name);
        replace(&mut job.project, &self.project);
        replace(&mut job.queue, &self.queue);
        if let Some(applications) = &self.applications {
            job.applications.clone_from(applications);
        }
        check_count(&job.applications)?;
        job.rerunnable = self.rerunnable.unwrap_or(job.rerunnable) && self.terminal.is_none();
        job.held = self.held;
        job.order.clone_from(&self.order);
        job.dependencies.clone_from(&self.dependencies);
        job.directives.clone_from(&self.directives);
        job.unsupported.extend_from_slice(&self.notes.unsupported);
        self.apply_command(job);
        self.own.apply(job);
        self.resumable.apply(job)?;
        own_image::complete(job, &self.submitter);
        let written = job.resources.shape;
        self.apply_resources(job, warnings)?;
        // Counts that are given outright leave nothing to predict.
        job.sizing.take_if(|_| job.resources.shape != written || self.terminal.is_some());
        job.closeness.communication_heavy |= self.closeness.communication_heavy;
        replace(&mut job.closeness.lambda, &self.closeness.lambda);
        if let Some(array) = &self.array {
            let variables = array.value.variables(index);
            job.command.environment.extend(variables.map(|(name, n)| (name.into(), n.to_string())));
        }
        if let Some(batch) = &self.batch {
            batch.apply(&self.counts, &self.submitter, self.array.is_some(), job);
            job.leaves_rerun_to_site = self.rerunnable.is_none();
            if let Some(line) = batch.signal_line.filter(|_| job.resources.wall_time.is_none()) {
                let value = "--signal is sent only to a job that gives its --time".into();
                warnings.push(Located { value, line });
            }
        }
        job.setup.staging.extend_from_slice(&self.staging);
        for transfer in &mut job.setup.staging {
            if let Some(Source::Submitter(path, upload)) = &mut transfer.source {
                *upload = self.uploads.get(path).cloned();
            }
        }
        if self.terminal.is_some() {
            self.make_interactive(job);
        }
        check_names(job)
    }

    /// Keeps the job's nodes and input files, and removes all that belongs to its own command.
    fn make_interactive(
        &self,
        JobDescription { command, setup, resources, .. }: &mut JobDescription,
    ) {
        resources.resumable = None;
        command.arguments.clone_from(&self.command.arguments);
        (command.input, command.output, command.error) = (None, None, None);
        (setup.terminal, setup.spmd) = (self.terminal, None);
        setup.rooted.retain(|(slot, _)| matches!(slot, Slot::WorkingDirectory | Slot::Variable(_)));
        setup.staging.retain(|transfer| transfer.source.is_some());
        setup.staging.iter_mut().for_each(|transfer| transfer.target = None);
    }

    fn apply_command(&self, JobDescription { command, setup, .. }: &mut JobDescription) {
        let newer = &self.command;
        for (slot, value, newer) in [
            (Slot::Executable, &mut command.executable, &newer.executable),
            (Slot::WorkingDirectory, &mut command.working_directory, &newer.working_directory),
            (Slot::Input, &mut command.input, &newer.input),
            (Slot::Output, &mut command.output, &newer.output),
            (Slot::Error, &mut command.error, &newer.error),
        ] {
            replace(value, newer);
            setup.rooted.retain(|(rooted, _)| newer.is_none() || *rooted != slot);
        }
        command.arguments.extend_from_slice(&newer.arguments);
        // If two variables have the same name, the later one counts.
        command.environment.extend_from_slice(&newer.environment);
    }

    fn apply_resources(
        &self,
        JobDescription { resources, unsupported, directives, .. }: &mut JobDescription,
        warnings: &mut Vec<Located<String>>,
    ) -> Result<()> {
        replace(&mut resources.wall_time, &self.wall_time);
        replace(&mut resources.os, &self.os);
        resources.os.take_if(|os| os.value.is_empty());
        replace(&mut resources.architecture, &self.architecture);
        replace(&mut resources.hosts, &self.hosts);
        replace(&mut resources.node_kind, &self.node_kind);
        replace(&mut resources.gpus_per_node, &self.gpus_per_node);
        resources.gpus_per_node.take_if(|gpus| gpus.value == 0);
        // A script's own scheduler is told of the memory as it was written.
        let dialect = self.batch.as_ref().map(|batch| batch.script.dialect);
        warnings.extend(
            self.counts.apply(resources)?.filter(|_| dialect != Some(SchedulerKind::Slurm)),
        );
        resources.exclusive = self.exclusive.unwrap_or(resources.exclusive);
        resources.excluded_hosts.clone_from(&self.excluded_hosts);
        let gpus = resources.gpus_per_node.map(|gpus| ("a GPU", gpus.line));
        let device = self.bare_metal.as_ref().map(|what| (what.value.as_str(), what.line));
        let mut memory = None;
        if let Some(Located { value: Memory::Unsized(option, mib), line }) = self.counts.memory {
            memory = Some((if mib == 0 { "all of a host's memory" } else { "a GPU" }, line));
            let (dialect, words) = (SchedulerKind::Slurm, vec![format!("--{option}={mib}")]);
            let value = Directive { dialect, words, optional: false, translation: None };
            directives.push(Located { value, line });
        }
        if let Some((what, line)) = device.or(gpus).or(memory) {
            if resources.node_kind.is_some_and(|kind| kind.value == NodeKind::Virtual) {
                let value = format!("{what} needs bare metal, but the job asks for virtual nodes");
                unsupported.push(Located { value, line });
            }
            resources.node_kind = Some(Located { value: NodeKind::Physical, line });
            resources.bare_metal_for = Some(what.to_owned());
        }
        Ok(())
    }
}
