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

/// The option with which a step of ours leaves the job's resources to its own. From 23.11, a step
/// without a number of tasks waits for hosts that have no ordinary step, even one that overlaps.
pub(crate) fn apart_option(release: Option<u32>) -> &'static str {
    if release >= Some(2311) { "--external-launcher" } else { "--overlap" }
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
