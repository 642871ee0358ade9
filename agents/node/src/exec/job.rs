//! What this process's variables say of the scheduler's job around it. The master checks that.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::Path;

use topcluster_model::{Outputs, Resumability, SchedulerKind};
use topcluster_protocol::adoption::{Claim, ResumableScript};

use crate::remote::StreamFiles;
use crate::runner::expand;
use crate::slurm::{Fate, own_slurm_id, restarts, slurm_command};

/// After so many starts, a job that the site cannot serve fails.
const MAX_REQUEUES: u32 = 3;
const NOTHING: &str = "/dev/null";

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
        let claim =
            Claim { id, cores, caller: getrandom::u64().unwrap_or_default(), resumable: None };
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

    /// Returns false unless Slurm starts this very process again when it requeues the job.
    pub(super) fn make_resumable(&mut self, asked: Resumability) -> bool {
        let [_, mut files @ ..] = stream_files();
        files.sort();
        let mut files = Vec::from_iter(files.into_iter().filter(|path| path != NOTHING));
        files.dedup();
        let outputs = Outputs { files, scheduler_job: self.claim.id.clone() };
        self.claim.resumable = Some(ResumableScript { asked, outputs });
        self.is_script && self.scheduler == SchedulerKind::Slurm
    }

    /// Of the tasks of a step, only this one speaks for all.
    pub(super) fn is_first_task(&self) -> bool {
        variable("SLURM_PROCID").is_none_or(|id| id == "0")
    }

    /// The shell of `salloc` runs where it was typed.
    pub(super) fn is_elsewhere(&self) -> bool {
        self.scheduler == SchedulerKind::Slurm && variable("SLURMD_NODENAME").is_none()
    }

    /// Slurm 24.11 remembers a grace time over a requeue, and would requeue the job once more as it ends.
    pub(super) fn forbid_requeue(&self) {
        if self.claim.resumable.is_some() {
            slurm("scontrol", &["update", &format!("JobId={}", own_slurm_id()), "Requeue=0"]);
        }
    }

    /// Returns whether Slurm will start the job again. It refuses for one that forbids that.
    pub(super) fn requeue(&self, is_site_away: bool) -> bool {
        // A job that may have a checkpoint must outlast any outage.
        let is_patient = is_site_away && self.claim.resumable.is_some() && restarts() != "0";
        let id = own_slurm_id();

        // Slurm would also requeue a job that it is ending, cancelled or not.
        let may_start_again = || {
            let row =
                slurm("squeue", &["--noheader", "--Format=State:|,RestartCnt:", "--jobs", &id])?;
            let restarts: u32 =
                str::from_utf8(&row).ok()?.trim().strip_prefix("RUNNING|")?.parse().ok()?;
            Some(is_patient || restarts < MAX_REQUEUES)
        };
        self.is_script
            && self.scheduler == SchedulerKind::Slurm
            && may_start_again() == Some(true)
            && slurm("scontrol", &["requeue", &id]).is_some()
    }
}

/// The output of one of Slurm's commands, if it succeeds.
fn slurm(program: &str, words: &[&str]) -> Option<Vec<u8>> {
    let output = slurm_command(program.as_ref())
        .envs(variable("PATH").map(|it| ("PATH", it)))
        .args(words)
        .output();
    output.ok().filter(|output| output.status.success()).map(|output| output.stdout)
}

/// The files behind this process's standard streams. Slurm gives a script only files and devices.
pub(super) fn stream_files() -> StreamFiles {
    [0, 1, 2].map(|stream: RawFd| {
        let path = std::fs::read_link(format!("/proc/self/fd/{stream}")).ok();
        path.filter(|path| path.is_file()).map_or(NOTHING.into(), Into::into)
    })
}

/// Whether a signal is meant for a resumable job's script, and is not the end of its allocation.
pub(super) async fn is_for_script(signal: u8) -> bool {
    if signal != libc::SIGTERM as u8 {
        return true;
    }
    let fate = Fate::ask(|| async {
        let mut squeue = tokio::process::Command::from(Fate::question("squeue".as_ref()));
        squeue.envs(variable("PATH").map(|it| ("PATH", it))).kill_on_drop(true);
        let output = squeue.output().await?;
        Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into()))
    });
    fate.await.unwrap_or(Fate::Unknown).calls_for_save().is_none()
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
