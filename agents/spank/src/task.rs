//! In slurmstepd, in the process that is about to become a task.

use std::ffi::{CStr, CString};
use std::io::Write;

use topcluster_model::TASK_VARIABLE;

use crate::settings::{Settings, VARIABLES, carrier_of};
use crate::slurm::Handle;

unsafe extern "C" {
    safe fn _exit(status: std::ffi::c_int) -> !;
}

pub(crate) fn hand_over(handle: Handle, settings: &Settings) {
    // `--export=ALL,NAME=VALUE` sets a variable that the submitting command did not have.
    let exported = handle.variable("SLURM_EXPORT_ENV").unwrap_or_default();
    let is_exported = |name: &str| exported.split(',').any(|it| it.split('=').next() == Some(name));
    let values = VARIABLES.map(|name| {
        let exported =
            || handle.variable(name).filter(|value| is_exported(name) && !value.is_empty());
        handle.variable(&carrier_of(name)).or_else(exported)
    });
    if values != [None, None] && replace_program(handle, settings, &values).is_none() {
        // To go on would run the task on the wrong system.
        let _ = writeln!(std::io::stderr(), "topcluster: the plug-in cannot change this task");
        _exit(1);
    }
}

/// Slurm still runs the task's prologs and sets its limits, which an `exec` here would skip.
fn replace_program(handle: Handle, settings: &Settings, values: &[Option<String>]) -> Option<()> {
    for (name, value) in VARIABLES.into_iter().zip(values) {
        handle.set_variable(&carrier_of(name), None)?;
        handle.set_variable(name, value.as_deref().map(str::as_bytes))?;
    }
    let missing = settings.defaults.iter().filter(|(name, _)| handle.variable(name).is_none());
    for (name, value) in missing {
        handle.set_variable(name, Some(value.as_bytes()))?;
    }
    let place = handle.program()?;
    // SAFETY: the place holds a string of Slurm's.
    let program = unsafe { CStr::from_ptr(*place) }.to_bytes();
    // Our own commands find their node by themselves.
    if let Some(b"topcluster" | b"topcluster-node") = program.rsplit(|byte| *byte == b'/').next() {
        return Some(());
    }
    handle.set_variable(TASK_VARIABLE, Some(program))?;
    *place = CString::new(settings.node_agent.clone()).ok()?.into_raw();
    Some(())
}
