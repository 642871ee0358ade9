//! In `sbatch`, `srun` and `salloc`: the options, and the check of what they name.

use std::ffi::{CStr, c_char, c_int};
use std::fmt::Display;
use std::io::{self, Write};
use std::process::{Command, Output, Stdio};
use std::sync::{Mutex, OnceLock};

use crate::request::{Given, IMAGE, OS, Request};
use crate::settings::{Settings, VARIABLES, as_default, carrier_of};
use crate::slurm::{Context, Handle};

/// What `exec --check` exits with when the site lacks something.
const REFUSED: i32 = 2;
/// In the order of `VARIABLES`.
const OPTIONS: [[&CStr; 3]; VARIABLES.len()] = [
    [c"os", c"NAME", c"Run on this operating system, in a VM if the host has another"],
    [c"app", c"NAME[/VERSION]", c"Install and load this application; may be repeated"],
    [c"image", c"IMAGE", c"Run in a VM of this image: docker://NAME, oci-archive:FILE, docker-archive:FILE or FILE.sif"],
    [c"root", c"", c"Run as root in a VM"],
    [c"resumable", c"", c"Run in VMs that are saved before the allocation ends, and resumed in the next"],
    [c"total-time", c"TIME", c"The most that a resumable job may run in all"],
    [c"save-image", c"FILE", c"After success, write the VM's system to this OCI archive; needs --root"],
    [c"publish", c"PORT", c"Serve this port of the VM on its host; may be repeated"],
];

static GIVEN: Mutex<Given> = Mutex::new([const { Vec::new() }; _]);
/// What the first component of the job asked for, and that with its image's tag fixed.
static SETTLED: OnceLock<(Request, Request)> = OnceLock::new();

pub(crate) fn register(handle: Handle) {
    (0..).zip(OPTIONS).for_each(|(number, texts)| handle.add_option(texts, number, note));
}

pub(crate) fn add_options(handle: Handle) {
    // By these Slurm would repeat an outer job's options, but of several `--app` only the last.
    for name in OPTIONS.map(|[name, ..]| name.to_string_lossy().replace('-', "_")) {
        set(&format!("SLURM_SPANK__SLURM_SPANK_OPTION_topcluster_{name}"), None);
        set(&format!("_SLURM_SPANK_OPTION_topcluster_{name}"), None);
    }
    register(handle);
}

unsafe extern "C" fn note(number: c_int, value: *const c_char, _is_remote: c_int) -> c_int {
    // SAFETY: Slurm passes a string, or nothing if the option takes no value.
    let value = (!value.is_null()).then(|| unsafe { CStr::from_ptr(value) }.to_string_lossy());
    if let (Ok(index), Ok(mut given)) = (usize::try_from(number), GIVEN.lock())
        && index < given.len()
    {
        given[index].push(value.map_or("1".into(), Into::into));
        // The later of these two counts.
        match index {
            OS => given[IMAGE].clear(),
            IMAGE => given[OS].clear(),
            _ => {}
        }
    }
    0
}

/// Puts what the job asks for into its variables, or ends the command if the site lacks it.
pub(crate) fn settle(handle: Handle, context: Context, settings: &Settings) {
    let Ok(given) = GIVEN.lock() else { return };
    let directory = std::env::current_dir().unwrap_or_default();
    let request = Request::read(&given, |name| std::env::var(name).ok(), &directory);
    let request = request.unwrap_or_else(|mistake| refuse(mistake));
    let (first, fixed) =
        SETTLED.get_or_init(|| (request.clone(), checked(request.clone(), context, settings)));
    // Slurm calls this for each component of a heterogeneous job, and they share these variables.
    if ![first, fixed].contains(&&request) {
        refuse("the components of a heterogeneous job cannot differ in --os, --app or --image");
    }
    for ((name, value), options) in VARIABLES.into_iter().zip(fixed.values()).zip(&*given) {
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
}

fn checked(mut request: Request, context: Context, settings: &Settings) -> Request {
    let is_salloc = || std::env::current_exe().is_ok_and(|program| program.ends_with("salloc"));
    if request.resumable.is_some() && (context == Context::Srun || is_salloc()) {
        refuse("only a batch job can be resumed, so give --resumable to sbatch");
    }
    if request.software.is_empty() {
        return request;
    }
    // Slurm gives each of such a step's tasks its own arguments, which no plug-in can reach.
    if context == Context::Srun && std::env::args_os().any(|word| word == "--multi-prog") {
        refuse("--multi-prog does not work with --os, --app or --image");
    }
    let is_step = context == Context::Srun && std::env::var_os("SLURM_JOB_ID").is_some();
    match (!is_step).then(|| check(&request, settings)) {
        // Slurm ignores the failure of a plug-in that is `optional`.
        Some(Ok(answer)) if answer.status.code() == Some(REFUSED) => std::process::exit(1),
        Some(Ok(answer)) => {
            let fixed = String::from_utf8_lossy(&answer.stdout).parse().ok();
            request.software.image = fixed.or(request.software.image);
        }
        Some(Err(_)) | None => {}
    }
    request
}

fn refuse(reason: impl Display) -> ! {
    let _ = writeln!(std::io::stderr(), "topcluster: {reason}");
    std::process::exit(1)
}

/// The answer's output is the job's image, if its tag could be fixed to a digest.
fn check(request: &Request, settings: &Settings) -> io::Result<Output> {
    let defaults = settings.defaults.iter().filter(|(name, _)| std::env::var_os(name).is_none());
    let mut check = Command::new(&settings.command);
    VARIABLES.into_iter().for_each(|name| _ = check.env_remove(name));
    check.args(["exec", "--check"]).args(request.software.options()).envs(defaults.cloned());
    check.stdin(Stdio::null()).stderr(Stdio::inherit()).output()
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
