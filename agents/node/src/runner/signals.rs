//! Signals for a running payload, as the scheduler would send them to a script and its steps.

use std::ffi::OsStr;
use std::process::Stdio;
use std::time::Duration;

use nix::unistd::Pid;
use tokio::time::{sleep, timeout};

use crate::processes::{Process, Processes, Spared, descendants};
use crate::steps::Setting;

const TERM: u8 = libc::SIGTERM as u8;
/// The programs that start parallel steps.
const LAUNCHERS: [&str; 4] = ["srun", "mpiexec", "mpirun", "prterun"];
const RECHECK: Duration = Duration::from_millis(100);

/// A payload that has started.
pub(super) struct Running<'a> {
    pub(super) pid: Pid,
    pub(super) setting: &'a Setting,
    pub(super) processes: &'a Processes,
    /// What the `start` plans left running.
    pub(super) daemons: &'a Spared,
}

/// Who is yet to be sent SIGTERM.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unwarned {
    Nobody,
    Script,
    ScriptAndSteps,
    All,
}

/// A negative `pid` is a process group.
pub(super) fn send(pid: i32, signal: u8) {
    // SAFETY: no memory is involved. nix has no name for a real-time signal.
    unsafe { libc::kill(pid, signal.into()) };
}

fn name(pid: Pid) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default()
}

fn is_launcher(pid: Pid) -> bool {
    let name = name(pid);
    LAUNCHERS.iter().any(|launcher| name.starts_with(launcher))
}

impl Running<'_> {
    /// Returns when what was warned has ended, or its time is up. Others may still run.
    pub(super) async fn terminate(&self, unwarned: Unwarned, grace: Duration) {
        match unwarned {
            Unwarned::Nobody => {}
            Unwarned::All => Processes::terminate(self.daemons),
            Unwarned::Script | Unwarned::ScriptAndSteps => {
                if unwarned == Unwarned::ScriptAndSteps {
                    self.signal_steps(TERM);
                }
                send(-self.pid.as_raw(), libc::SIGCONT as u8);
                send(self.pid.as_raw(), TERM);
            }
        }
        // Slurm kills the rest when the script has ended, but lets its steps have their time.
        let is_awaited = |it: &Process| it.pid == self.pid || is_launcher(it.pid);
        let _ = timeout(grace, async {
            while descendants(self.daemons).iter().any(is_awaited) {
                sleep(RECHECK).await;
            }
        })
        .await;
    }

    pub(super) fn signal_steps(&self, signal: u8) {
        // srun has a helper of its own name, and Hydra starts one.
        let all = descendants(self.daemons).into_iter();
        let outermost = all.filter(|it| is_launcher(it.pid) && !is_launcher(it.parent));
        let (sruns, others): (Vec<_>, _) = outermost.partition(|it| name(it.pid) == "srun\n");
        others.iter().for_each(|launcher| send(launcher.pid.as_raw(), signal));
        // srun passes on few signals, and kills its step outright at SIGTERM.
        let job = self.setting.environment.get(OsStr::new("SLURM_JOB_ID"));
        if let Some(job) = job.filter(|_| !sruns.is_empty()) {
            let mut scancel = self.setting.command("scancel");
            scancel.arg(format!("--signal={signal}")).arg(job);
            scancel.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            if let Err(error) = self.processes.spawn(scancel) {
                crate::warn(format_args!("cannot run scancel: {error}"));
            }
        }
    }
}
