//! In `sbatch`, `srun` and `salloc`: the options, and the check of what they name.

use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Mutex, OnceLock};

use topcluster_model::Software;

use crate::settings::{Settings, VARIABLES, as_default, carrier_of};
use crate::slurm::{Context, Handle};

/// What `exec --check` exits with when the site lacks something.
const REFUSED: i32 = 2;
const OPTIONS: [[&CStr; 3]; 2] = [
    [c"os", c"NAME", c"Run on this operating system, in a VM if the host has another"],
    [c"app", c"NAME[/VERSION]", c"Install and load this application; may be repeated"],
];

/// The values of each option, in their order.
static GIVEN: Mutex<[Vec<String>; 2]> = Mutex::new([Vec::new(), Vec::new()]);
static SETTLED: OnceLock<Software> = OnceLock::new();

pub(crate) fn register(handle: Handle) {
    (0..).zip(OPTIONS).for_each(|(number, texts)| handle.add_option(texts, number, note));
}

pub(crate) fn add_options(handle: Handle) {
    // By these Slurm would repeat an outer job's options, but of several `--app` only the last.
    for name in ["os", "app"] {
        set(&format!("SLURM_SPANK__SLURM_SPANK_OPTION_topcluster_{name}"), None);
        set(&format!("_SLURM_SPANK_OPTION_topcluster_{name}"), None);
    }
    register(handle);
}

unsafe extern "C" fn note(number: c_int, value: *const c_char, _is_remote: c_int) -> c_int {
    if let (false, Ok(mut given)) = (value.is_null(), GIVEN.lock())
        && let Some(values) = usize::try_from(number).ok().and_then(|it| given.get_mut(it))
    {
        // SAFETY: Slurm passes a string.
        values.push(unsafe { CStr::from_ptr(value) }.to_string_lossy().into());
    }
    0
}

/// Puts what the job asks for into its variables, or ends the command if the site lacks it.
pub(crate) fn settle(handle: Handle, context: Context, settings: &Settings) {
    let Ok(given) = GIVEN.lock() else { return };
    let or_default = |index: usize| match &given[index][..] {
        [] => Vec::from_iter(std::env::var(VARIABLES[index])),
        values => values.to_vec(),
    };
    let (systems, lists) = (or_default(0), or_default(1));
    // An empty value takes back the earlier ones.
    let lists = lists.rsplit(|list| list.trim().is_empty()).next().unwrap_or_default();
    let software =
        Software::new(systems.last().map(String::as_str), lists.iter().map(String::as_str));
    let values = [software.os.clone().unwrap_or_default(), software.applications.join(",")];
    // Slurm calls this for each component of a heterogeneous job, and they share these variables.
    if *SETTLED.get_or_init(|| software.clone()) != software {
        refuse("the components of a heterogeneous job cannot differ in --os or --app");
    }
    for ((name, value), options) in VARIABLES.into_iter().zip(&values).zip(&*given) {
        let value = Some(value.as_str()).filter(|value| !value.is_empty());
        set(name, value);
        for (name, is_source) in
            [(name, !options.is_empty()), (&as_default(name), options.is_empty())]
        {
            let value = value.filter(|_| is_source);
            set(&carrier_of(name), value);
            value.into_iter().for_each(|value| handle.keep_for_job(name, value));
        }
    }
    if software.is_empty() {
        return;
    }
    // Slurm gives each of such a step's tasks its own arguments, which no plug-in can reach.
    if context == Context::Srun && std::env::args_os().any(|word| word == "--multi-prog") {
        refuse("--multi-prog does not work with --os or --app");
    }
    let is_step = context == Context::Srun && std::env::var_os("SLURM_JOB_ID").is_some();
    // Slurm ignores the failure of a plug-in that is `optional`.
    if !is_step && is_refused(settings) {
        std::process::exit(1);
    }
}

fn refuse(reason: &str) -> ! {
    let _ = writeln!(std::io::stderr(), "topcluster: {reason}");
    std::process::exit(1)
}

fn is_refused(settings: &Settings) -> bool {
    let defaults = settings.defaults.iter().filter(|(name, _)| std::env::var_os(name).is_none());
    let mut check = Command::new(&settings.command);
    check
        .args(["exec", "--check"])
        .envs(defaults.cloned())
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    check.status().is_ok_and(|status| status.code() == Some(REFUSED))
}

fn set(name: &str, value: Option<&str>) {
    // SAFETY: Slurm's commands read their options, and change their own variables, on one thread.
    unsafe {
        match value {
            Some(value) => std::env::set_var(name, value),
            None => std::env::remove_var(name),
        }
    }
}
