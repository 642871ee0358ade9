//! What a job tells the scheduler, as far as this site's scheduler can be told it.

use std::collections::HashSet;

use topcluster_api::Problem;
use topcluster_jsdl::{AsWritten, Directive, JobDescription, Located, Resources};
use topcluster_model::setup::{OwnShape, SchedulerOptions, TimeWarning};
use topcluster_model::{Name, Per, SchedulerKind, Shape};
use topcluster_protocol::allocation::RELAYED_SIGNALS;

use crate::error::refused;
use crate::{CommandError, Control, Submission};

/// The scheduler sends it to the whole job, so a placeholder need not pass it on.
const SIGKILL: u8 = 9;

impl Control {
    /// The script's own shape, if this is the scheduler for which it was written.
    pub(crate) fn as_written<'a>(&self, resources: &'a Resources) -> Option<&'a AsWritten> {
        resources
            .as_written
            .as_ref()
            .filter(|own| Some(own.shape.dialect()) == self.config.scheduler)
    }

    pub(crate) fn scheduler_options(
        &self,
        job: &JobDescription,
        is_batch_job: bool,
    ) -> Result<SchedulerOptions, CommandError> {
        let mut arguments = Vec::new();
        for Located { value: directive, line } in &job.directives {
            match self.words(directive) {
                Some(words) => arguments.extend_from_slice(words),
                None if directive.optional || self.config.scheduler.is_none() => {}
                None => return Err(refused(*line, foreign(directive))),
            }
        }
        let script = job
            .setup
            .script
            .as_ref()
            .filter(|_| self.config.scheduler == Some(SchedulerKind::Slurm));
        // The node warns a job that it times itself.
        let is_timed = job.resources.wall_time.is_some() || job.resources.resumable.is_some();
        let is_slurms = is_batch_job || !is_timed;
        let warning = script.and_then(|script| script.warning).filter(|_| is_slurms);
        arguments.extend(warning.map(signal_option).transpose()?);
        self.refuse_what_cannot_be_said(job)?;
        let Resources { gpus_per_node, cores_per_task, .. } = job.resources;
        let own = self.as_written(&job.resources);
        Ok(SchedulerOptions {
            arguments,
            export: script.and_then(|script| script.export.clone()),
            gpus_per_node: gpus_per_node.map(|gpus| gpus.value),
            cores_per_task,
            own_shape: own.map(|own| own.shape.clone()),
            memory_per: own.map(|own| own.open.memory_per),
        })
    }

    fn words<'a>(&self, directive: &'a Directive) -> Option<&'a [String]> {
        match self.config.scheduler? == directive.dialect {
            true => Some(&directive.words),
            false => directive.translation.as_deref(),
        }
    }

    fn refuse_what_cannot_be_said(&self, job: &JobDescription) -> Result<(), CommandError> {
        let Resources { as_written, shape, memory_mib, .. } = &job.resources;
        let list = job.queue.as_ref().filter(|queue| queue.value.contains(','));
        if let (Some(SchedulerKind::Pbs), Some(list)) = (self.config.scheduler, list) {
            return Err(refused(list.line, "a PBS job waits in one queue, not in a list of them"));
        }
        let Some(own) = as_written else { return Ok(()) };
        match (self.config.scheduler, &own.shape, shape.value, memory_mib) {
            (Some(SchedulerKind::Slurm), OwnShape::Pbs(select), ..)
                if !select.site_resources.is_empty() =>
            {
                let name = &select.site_resources[0].0;
                Err(refused(shape.line, is_for(SchedulerKind::Pbs, name)))
            }
            (Some(SchedulerKind::Pbs), OwnShape::Slurm(_), Shape::Cores(_), Some(memory))
                if own.open.memory_per == Per::Node =>
            {
                let message = "PBS cannot give memory to each of an open number of nodes; give \
                               --nodes, or --mem-per-cpu";
                Err(refused(memory.line, message))
            }
            _ => Ok(()),
        }
    }

    /// Files are staged out after the payload's time is up, and the members of an array that share
    /// an allocation each have their own time, so those need a clock of ours. So does a resumable job.
    pub(crate) fn is_batch_job(&self, job: &JobDescription, is_member: bool) -> bool {
        let setup = &job.setup;
        self.config.scheduler == Some(SchedulerKind::Slurm)
            && setup.script.is_some()
            && setup.staging.is_empty()
            && job.resources.resumable.is_none()
            && (setup.own_allocation || !is_member)
    }

    pub(crate) fn needs_handle(&self, first: &Submission) -> bool {
        let script = first.payload.setup.script.as_ref();
        script.is_some_and(|script| {
            Some(script.dialect) == self.config.scheduler && script.uses_array_id()
        })
    }

    /// A warning for each directive that `scheduler_options` leaves out.
    pub(crate) fn dropped_directives(&self, job: &JobDescription) -> Vec<Problem> {
        let dropped = job.directives.iter().filter(|it| self.words(&it.value).is_none());
        dropped.map(|it| Problem::at(it.line, format!("{}; ignored", foreign(&it.value)))).collect()
    }

    /// Absent if any host will do.
    pub(crate) fn addressed_hosts(&self, resources: &Resources) -> Option<Vec<Name>> {
        let excluded: HashSet<_> = resources.excluded_hosts.iter().map(String::as_str).collect();
        let named = resources.hosts.as_ref().filter(|it| !self.needs_more(resources, &it.value));
        let mut names: Vec<Name> = match named {
            Some(named) => named.value.iter().map(|name| name.as_str().into()).collect(),
            None if excluded.is_empty() => return None,
            None => self.engine.hosts().map(|(_, host)| host.name.clone()).collect(),
        };
        names.retain(|name| !excluded.contains(&**name));
        Some(names)
    }

    /// Whether Slurm would add hosts to those of `--nodelist`.
    fn needs_more(&self, resources: &Resources, named: &[String]) -> bool {
        let Some(own) = self.as_written(resources).filter(|own| own.may_add_hosts) else {
            return false;
        };
        let named: HashSet<_> = named.iter().map(String::as_str).collect();
        let hosts = self.engine.hosts().filter(|(_, host)| named.contains(&*host.name));
        let cores: Vec<u64> =
            hosts.filter_map(|(_, host)| Some(host.listing.as_ref()?.cores.into())).collect();
        let wants_nodes =
            matches!(own.likely, Shape::Nodes { nodes, .. } if nodes as usize > named.len());
        cores.len() == named.len() && (wants_nodes || cores.iter().sum::<u64>() < own.cores)
    }
}

fn signal_option(warning: TimeWarning) -> Result<String, CommandError> {
    let TimeWarning { signal, ahead, to_script, may_overlap } = warning;
    if !RELAYED_SIGNALS.contains(&signal) && signal != SIGKILL {
        let message = format!("--signal: a placeholder cannot pass on signal {signal}; try USR1");
        return Err(refused(0, message));
    }
    let flags = match (may_overlap, to_script) {
        (true, true) => "RB:",
        (true, false) => "R:",
        (false, true) => "B:",
        (false, false) => "",
    };
    Ok(format!("--signal={flags}{signal}@{}", ahead.as_secs()))
}

fn foreign(directive: &Directive) -> String {
    is_for(directive.dialect, &directive.words.join(" "))
}

fn is_for(dialect: SchedulerKind, words: &str) -> String {
    let scheduler = match dialect {
        SchedulerKind::Slurm => "Slurm",
        SchedulerKind::Pbs => "PBS",
    };
    format!("{words:?} is for {scheduler}, which is not the scheduler here")
}
