//! In slurmstepd, in the process that is about to become a task.

use std::ffi::{CStr, CString};
use std::io::Write;

use topcluster_model::TASK_VARIABLE;

use crate::settings::{CALLING, Settings, VARIABLES, as_default, carrier_of};
use crate::slurm::Handle;

unsafe extern "C" {
    safe fn _exit(status: std::ffi::c_int) -> !;
}

pub(crate) fn hand_over(handle: Handle, settings: &Settings) {
    // `--export=NAME=VALUE` sets a variable that the submitting command did not have. A script's
    // other variables may come from its owner's profile, even in a placeholder.
    let (exported, is_step) =
        (handle.variable("SLURM_EXPORT_ENV").unwrap_or_default(), !handle.is_batch_script());
    let is_exported =
        |name: &str| is_step || exported.split(',').any(|it| it.split('=').next() == Some(name));
    let values = VARIABLES.map(|name| {
        let exported = || handle.variable(name).filter(|_| is_exported(name));
        let default = || handle.variable(&carrier_of(&as_default(name)));
        let value = handle.variable(&carrier_of(name)).or_else(exported).or_else(default);
        value.filter(|value| !value.is_empty())
    });
    if values[..CALLING].iter().all(Option::is_none) {
        return;
    }
    // To go on would run the task on the wrong system.
    if !std::path::Path::new(&settings.node_agent).exists() {
        fail(
            "this host lacks TopCluster's agents, so --os, --app and --image do not work in its partition",
        );
    }
    if replace_program(handle, settings, &values).is_none() {
        fail("the plug-in cannot change this task");
    }
}

fn fail(reason: &str) -> ! {
    let _ = writeln!(std::io::stderr(), "topcluster: {reason}");
    _exit(1)
}

/// Slurm still runs the task's prologs and sets its limits, which an `exec` here would skip.
fn replace_program(handle: Handle, settings: &Settings, values: &[Option<String>]) -> Option<()> {
    for (name, value) in VARIABLES.into_iter().zip(values) {
        handle.set_variable(&carrier_of(name), None)?;
        handle.set_variable(&carrier_of(&as_default(name)), None)?;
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
