//! Calling Slurm's commands from inside one of its jobs.

use std::path::Path;
use std::process::{Command, Stdio};

/// Prepares a Slurm command so that it takes no options from the job's variables.
pub(crate) fn slurm_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    let configuration = std::env::vars_os().filter(|(name, _)| name == "SLURM_CONF");
    command.env_clear().envs(configuration).stderr(Stdio::null());
    command
}

/// One task of an array has the array's own id, which would name them all. Any other job may have
/// inherited an array's variables from the job that submitted it.
pub(crate) fn own_slurm_id() -> String {
    let variable = |name| std::env::var(name).ok();
    let id = variable("SLURM_JOB_ID").unwrap_or_default();
    match variable("SLURM_ARRAY_JOB_ID").zip(variable("SLURM_ARRAY_TASK_ID")) {
        Some((array, index)) if array == id => format!("{array}_{index}"),
        _ => id,
    }
}
