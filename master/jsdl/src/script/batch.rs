//! The directory, files and variables that the scheduler would give a script.

use std::path::Path;

use topcluster_model::SchedulerKind;
use topcluster_model::setup::Script;

use super::as_written;
use super::inheritance::Inheritance;
use crate::counts::Counts;
use crate::description::{Command, JobDescription};
use crate::submitter::Submitter;

/// The variables that `qsub` passes on under the prefix `PBS_O_`.
const QSUB_ORIGINALS: [&str; 7] = ["HOME", "LANG", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ"];

#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub(crate) script: Script,
    pub(super) inheritance: Inheritance,
    pub(super) join: String,
    pub(crate) signal_line: Option<u32>,
}

impl Batch {
    pub(crate) fn apply(
        &self,
        counts: &Counts,
        submitter: &Submitter,
        is_array: bool,
        job: &mut JobDescription,
    ) {
        job.resources.as_written = Some(match self.script.dialect {
            SchedulerKind::Slurm => as_written::for_slurm(counts, &job.resources),
            SchedulerKind::Pbs => as_written::for_pbs(counts, &job.resources),
        });
        let command = &mut job.command;
        let default_output = command.output.is_none() && command.error.is_none();
        let tasks = counts.tasks();
        let wall_time = job.resources.wall_time.map(|time| time.value);
        let mut script = Script { default_output, tasks, wall_time, ..self.script.clone() };
        self.inheritance.apply(submitter, &mut script);
        job.name = job.name.take().or(submitter.file_name.clone()).or(Some("script".into()));

        let submitted_in = submitter.directory.as_deref();
        let named = command.working_directory.take().map(|path| within(submitted_in, &path));
        let (mut variables, names) = match self.script.dialect {
            SchedulerKind::Slurm => {
                command.working_directory = named.or(submitted_in.map(Into::into));
                let default = if is_array { "slurm-%A_%a.out" } else { "slurm-%j.out" };
                let output = command.output.get_or_insert(default.into());
                command.error.get_or_insert(output.clone());
                script.fallbacks =
                    counts.variables().map(|(name, it)| (name.into(), it.to_string())).collect();
                (Vec::new(), ["SLURM_SUBMIT_DIR", "SLURM_SUBMIT_HOST"])
            }
            SchedulerKind::Pbs => {
                command.working_directory = named.or(submitter.environment.get("HOME").cloned());
                let escaped = submitted_in.map(|directory| directory.replace('%', "%%"));
                let file =
                    |named, letter| within(escaped.as_deref(), &pbs_file(named, letter, is_array));
                let (output, error) =
                    (file(command.output.take(), 'o'), file(command.error.take(), 'e'));
                command.output = Some(if self.join == "eo" { &error } else { &output }.clone());
                command.error = Some(if self.join == "oe" { output } else { error });
                (pbs_variables(counts, submitter), ["PBS_O_WORKDIR", "PBS_O_HOST"])
            }
        };
        let origin = names.into_iter().zip([&submitter.directory, &submitter.host]);
        variables.extend(origin.filter_map(|(name, value)| Some((name.into(), value.clone()?))));
        let assigned = self.inheritance.exports.iter().filter_map(|item| item.split_once('='));
        variables.extend(assigned.map(|(name, value)| (name.into(), value.into())));
        // An array's indices are set under both schedulers' names. Only the script's own are kept.
        let foreign =
            if script.dialect == SchedulerKind::Slurm { "PBS_ARRAY" } else { "SLURM_ARRAY" };
        variables.extend(command.environment.drain(..).filter(|it| !it.0.starts_with(foreign)));
        command.environment = variables;
        // The scheduler sends a time warning or a mail only once for each allocation.
        let mut words = job.directives.iter().flat_map(|directive| &directive.value.words);
        let mails_each = words.any(|word| word.to_uppercase().contains("ARRAY_TASKS"));
        job.setup.own_allocation =
            is_array && (self.uses_job_id(command) || script.warning.is_some() || mails_each);
        job.setup.script = Some(script);
    }

    /// Members that share an allocation have the same job id, so files named by it would collide.
    fn uses_job_id(&self, command: &Command) -> bool {
        let is_id = |field: &str| {
            field.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['j', 'J'])
        };
        let mut patterns = [&command.output, &command.error].into_iter().flatten();
        patterns.any(|pattern| pattern.split('%').skip(1).any(is_id))
            || ["SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID"]
                .iter()
                .any(|name| self.script.text.contains(name))
    }
}

fn within(directory: Option<&str>, path: &str) -> String {
    Path::new(directory.unwrap_or_default()).join(path).to_string_lossy().into()
}

fn pbs_file(named: Option<String>, letter: char, is_array: bool) -> String {
    let default = format!("%x.{letter}{}", if is_array { "%A.%a" } else { "%j" });
    match named {
        Some(directory) if directory.ends_with('/') => directory + &default,
        named => named.unwrap_or(default),
    }
}

fn pbs_variables(counts: &Counts, submitter: &Submitter) -> Vec<(String, String)> {
    let original = |name| Some((format!("PBS_O_{name}"), submitter.environment.get(name)?.clone()));
    let cores = counts.cores_per_task.unwrap_or(1).to_string();
    let counted = ["NCPUS", "OMP_NUM_THREADS"].map(|name| (name.into(), cores.clone()));
    QSUB_ORIGINALS.into_iter().filter_map(original).chain(counted).collect()
}
