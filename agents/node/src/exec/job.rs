//! What this process's variables say of the scheduler's job around it. The master checks that.

use std::ffi::OsString;
use std::path::Path;

use topcluster_model::SchedulerKind;
use topcluster_protocol::adoption::Claim;

use crate::runner::expand;
use crate::slurm::{own_slurm_id, slurm_command};

/// After so many starts, a job that the site cannot serve fails.
const MAX_REQUEUES: u32 = 3;

pub(super) struct Job {
    pub(super) scheduler: SchedulerKind,
    pub(super) claim: Claim,
    /// The scheduler has started this very process.
    pub(super) is_task: bool,
    /// This process is the job's script.
    pub(super) is_script: bool,
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

impl Job {
    pub(super) fn around(words: &[OsString]) -> Option<Self> {
        let kinds = [SchedulerKind::Slurm, SchedulerKind::Pbs];
        let (scheduler, id) =
            kinds.into_iter().find_map(|it| Some((it, variable(it.id_variable())?)))?;
        let cores =
            variable("SLURM_JOB_CPUS_PER_NODE").and_then(|it| expand(&it)).unwrap_or_default();
        let claim = Claim { id, cores, caller: getrandom::u64().unwrap_or_default() };
        let (is_task, is_script) = match scheduler {
            SchedulerKind::Slurm => {
                let is_task = variable("SLURM_TASK_PID") == Some(std::process::id().to_string());
                (is_task, is_task && is_batch_step())
            }
            SchedulerKind::Pbs => {
                let is_script = spooled_script(words).is_some();
                (is_script, is_script)
            }
        };
        Some(Self { scheduler, claim, is_task, is_script })
    }

    /// Of the tasks of a step, only this one speaks for all.
    pub(super) fn is_first_task(&self) -> bool {
        variable("SLURM_PROCID").is_none_or(|id| id == "0")
    }

    /// The shell of `salloc` runs where it was typed.
    pub(super) fn is_elsewhere(&self) -> bool {
        self.scheduler == SchedulerKind::Slurm && variable("SLURMD_NODENAME").is_none()
    }

    /// Returns whether Slurm will start the job again. It refuses for one that forbids that.
    pub(super) fn requeue(&self) -> bool {
        let id = own_slurm_id();
        let slurm = |program: &str, words: &[&str]| {
            let output = slurm_command(program.as_ref())
                .envs(variable("PATH").map(|it| ("PATH", it)))
                .args(words)
                .output();
            output.ok().filter(|output| output.status.success()).map(|output| output.stdout)
        };
        // Slurm would also requeue a job that it is ending, cancelled or not.
        let may_start_again = || {
            let row =
                slurm("squeue", &["--noheader", "--Format=State:|,RestartCnt:", "--jobs", &id])?;
            let restarts: u32 =
                str::from_utf8(&row).ok()?.trim().strip_prefix("RUNNING|")?.parse().ok()?;
            Some(restarts < MAX_REQUEUES)
        };
        self.is_script
            && self.scheduler == SchedulerKind::Slurm
            && may_start_again() == Some(true)
            && slurm("scontrol", &["requeue", &id]).is_some()
    }
}

/// A job that was submitted from a step has that step's variables, so the title of the slurmstepd
/// above it decides, where that can be read.
fn is_batch_step() -> bool {
    let title =
        std::fs::read(format!("/proc/{}/cmdline", nix::unistd::getppid())).unwrap_or_default();
    String::from_utf8_lossy(&title).contains(".batch]") || variable("SLURM_STEP_ID").is_none()
}

/// The index of the word that is the scheduler's copy of the job's script, which no guest can read.
/// A guest's copy has the same name, and is not on the host.
pub(super) fn spooled_script(words: &[OsString]) -> Option<usize> {
    words.iter().map(Path::new).position(|path| {
        let is_pbs = path.extension().is_some_and(|it| it == "SC")
            && path.with_file_name("").ends_with("jobs");
        path.is_absolute() && (path.ends_with("slurm_script") || is_pbs) && path.is_file()
    })
}
