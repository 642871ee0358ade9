//! Signals for a running payload, as the scheduler would send them to a script and its steps.

use std::ffi::OsStr;
use std::process::Stdio;
use std::time::Duration;

use nix::unistd::Pid;
use tokio::time::{sleep, timeout};
use topcluster_protocol::node::Payload;

use super::node::{Ending, Node, TermTargets};
use crate::processes::{Process, Processes, Spared, descendants, send};
use crate::steps::ExecContext;

pub(super) const TERM: u8 = libc::SIGTERM as u8;
const LAUNCHERS: [&str; 4] = ["srun", "mpiexec", "mpirun", "prterun"];
const RECHECK: Duration = Duration::from_millis(100);

/// A payload, with the node and the context in which it runs.
pub(super) struct Execution<'a> {
    pub(super) node: &'a Node,
    pub(super) payload: &'a Payload,
    pub(super) context: &'a ExecContext,
    /// What the `start` plans left running.
    pub(super) daemons: &'a Spared,
    pub(super) has_inner_job: bool,
    /// Its `srun` starts the tasks itself, and Slurm knows nothing of them.
    pub(super) has_own_steps: bool,
}

fn name(pid: Pid) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default()
}

fn is_launcher(pid: Pid) -> bool {
    let name = name(pid);
    LAUNCHERS.iter().any(|launcher| name.starts_with(launcher))
}

fn launchers_of(script: Pid) -> Vec<Process> {
    let all = descendants(&Spared::default()).into_iter();
    Vec::from_iter(
        all.filter(|it| it.session == script && it.runs_user_code && is_launcher(it.pid)),
    )
}

/// Slurm lets a job's steps have their time after a SIGTERM, even if its script has died of that.
/// It has signalled those that it knows, which leaves MPI's own launchers.
pub(super) async fn await_steps(script: Pid, grace: Duration) {
    let others = launchers_of(script)
        .into_iter()
        .filter(|it| name(it.pid) != "srun\n" && !is_launcher(it.parent));
    others.for_each(|launcher| send(launcher.pid.as_raw(), TERM));
    await_launchers(script, grace).await;
}

pub(super) async fn await_launchers(script: Pid, grace: Duration) {
    let _ = timeout(grace, async {
        while !launchers_of(script).is_empty() {
            sleep(RECHECK).await;
        }
    })
    .await;
}

/// Passes over Slurm's own `srun`, and returns whether there is one.
pub(super) fn signal_launchers(signal: u8, daemons: &Spared, has_own_steps: bool) -> bool {
    // Only the outermost launchers count: srun forks a helper named srun, and Hydra starts srun.
    let all = descendants(daemons).into_iter();
    let outermost = all.filter(|it| is_launcher(it.pid) && !is_launcher(it.parent));
    let (slurms, others): (Vec<_>, _) =
        outermost.partition(|it| !has_own_steps && name(it.pid) == "srun\n");
    others.iter().for_each(|launcher| send(launcher.pid.as_raw(), signal));
    !slurms.is_empty()
}

impl Execution<'_> {
    /// Returns when the script and its steps have ended, or after `grace`. Others may still run.
    pub(super) async fn terminate(&self, pid: Pid, grace: Duration) {
        let term_targets = self.term_targets();
        match term_targets {
            TermTargets::Nobody => {}
            TermTargets::All => Processes::terminate(self.daemons),
            TermTargets::Script | TermTargets::ScriptAndSteps => {
                if term_targets == TermTargets::ScriptAndSteps {
                    self.signal_steps(TERM, self.node.is_signalled());
                }
                send(-pid.as_raw(), libc::SIGCONT as u8);
                send(pid.as_raw(), TERM);
            }
        }
        // Slurm kills the rest when the script has ended, but lets its steps have their time.
        let is_awaited = |it: &Process| it.pid == pid || is_launcher(it.pid);
        let _ = timeout(grace, async {
            while descendants(self.daemons).iter().any(is_awaited) {
                sleep(RECHECK).await;
            }
        })
        .await;
    }

    fn term_targets(&self) -> TermTargets {
        match *self.node.ending.borrow() {
            Some(Ending::Signalled(TermTargets::Nobody, _)) => TermTargets::Nobody,
            _ if self.payload.setup.script.is_none() => TermTargets::All,
            Some(Ending::Signalled(term_targets, _)) => term_targets,
            _ if self.node.allocation().rules.spares_children => TermTargets::ScriptAndSteps,
            _ => TermTargets::All,
        }
    }

    /// With `is_schedulers`, Slurm has already signalled the placeholder's own steps.
    pub(super) fn signal_steps(&self, signal: u8, is_schedulers: bool) {
        let has_slurms = signal_launchers(signal, self.daemons, self.has_own_steps);
        // srun passes on few signals, and kills its step outright at SIGTERM.
        let job = self.context.environment.get(OsStr::new("SLURM_JOB_ID"));
        if let Some(job) = job.filter(|_| has_slurms && (self.has_inner_job || !is_schedulers)) {
            let mut scancel = self.context.command("scancel");
            scancel.arg(format!("--signal={signal}")).arg(job);
            scancel.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            if let Err(error) = self.node.processes.spawn(scancel) {
                crate::error::warn(format_args!("cannot run scancel: {error}"));
            }
        }
    }
}
