//! What this process's variables say of the scheduler's job around it. The master checks that.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use topcluster_model::SchedulerKind;
use topcluster_protocol::adoption::Claim;

use crate::runner::expand;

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
                (is_task, is_task && variable("SLURM_STEP_ID").is_none())
            }
            SchedulerKind::Pbs => {
                let is_script = spooled_script(words).is_some();
                (is_script, is_script)
            }
        };
        Some(Self { scheduler, claim, is_task, is_script })
    }

    /// The shell of `salloc` runs where it was typed.
    pub(super) fn is_elsewhere(&self) -> bool {
        self.scheduler == SchedulerKind::Slurm && variable("SLURMD_NODENAME").is_none()
    }

    /// Returns whether Slurm will start the job again. It refuses for one that forbids that.
    pub(super) fn requeue(&self) -> bool {
        let restarts = variable("SLURM_RESTART_COUNT").and_then(|it| it.parse().ok()).unwrap_or(0);
        let task = variable("SLURM_ARRAY_JOB_ID").zip(variable("SLURM_ARRAY_TASK_ID"));
        let id = task.map_or(self.claim.id.clone(), |(array, index)| format!("{array}_{index}"));
        let mut scontrol = Command::new("scontrol");
        scontrol.args(["requeue", &id]).stdout(Stdio::null()).stderr(Stdio::null());
        self.is_script
            && self.scheduler == SchedulerKind::Slurm
            && restarts < MAX_REQUEUES
            && scontrol.status().is_ok_and(|status| status.success())
    }
}

/// The index of the word that is the scheduler's copy of the job's script, which no guest can read.
pub(super) fn spooled_script(words: &[OsString]) -> Option<usize> {
    words.iter().map(Path::new).position(|path| {
        let is_pbs = path.extension().is_some_and(|it| it == "SC")
            && path.with_file_name("").ends_with("jobs");
        path.is_absolute() && (path.ends_with("slurm_script") || is_pbs)
    })
}
