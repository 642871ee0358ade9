//! What a placeholder or `exec` tells its keepers of the allocation and the scheduler. For an
//! adopted job, the master has the position, the hosts and the cores from the scheduler.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use topcluster_model::{AttemptId, SchedulerKind};
use topcluster_protocol::allocation::{Allocation, KeptJob, Rules};
use topcluster_protocol::node::TOKEN_VARIABLE;

use super::listener::Role;
use crate::limits::own_limits;

#[derive(clap::Args)]
pub(crate) struct Keep {
    /// The host agent's socket
    #[arg(long)]
    pub(super) socket: PathBuf,
    /// The job and its attempt, such as 12.1
    #[arg(long)]
    pub(super) attempt: AttemptId,
    /// This host's place among the allocation's hosts, from 0
    #[arg(long, default_value_t = 0)]
    pub(super) position: u32,
    /// How many hosts the allocation has
    #[arg(long, default_value_t = 1)]
    pub(super) hosts: u32,
    /// How many cores it has on this host
    #[arg(long, default_value_t = 1)]
    pub(super) cores: u32,
    /// The host on which an adopted job's script has started a keeper of its own
    #[arg(long, value_name = "HOST")]
    pub(super) script_host: Option<OsString>,
    /// That script is this process's parent
    #[arg(long)]
    pub(super) beside_script: bool,
    /// The job's SLURM_TASKS_PER_NODE, which a step does not inherit
    #[arg(long)]
    tasks: Option<OsString>,
    /// Seconds between SIGTERM and SIGKILL; the default is PBS's
    #[arg(long, default_value_t = 10)]
    kill_wait: u16,
    /// Which of the submitter's limits go with a job
    #[arg(long, value_delimiter = ',')]
    propagate: Vec<String>,
    /// Append to output files by default
    #[arg(long)]
    append: bool,
    /// Slurm's release, such as 2411
    #[arg(long)]
    slurm_release: Option<u32>,
    /// Slurm's squeue
    #[arg(long)]
    pub(super) squeue: Option<PathBuf>,
    /// Slurm's TaskProlog
    #[arg(long)]
    task_prolog: Option<PathBuf>,
    /// Slurm's ProctrackType, such as cgroup
    #[arg(long, default_value = "")]
    proctrack: String,
}

impl Keep {
    pub(super) fn role(&self) -> Role {
        match self.squeue.clone() {
            squeue if self.beside_script => {
                Role::BesideScript { squeue, release: self.slurm_release }
            }
            Some(squeue) if self.position == 0 && !self.attempt.job.is_adopted() => {
                let tracks_group_only = self.proctrack == "pgid";
                Role::First { squeue, release: self.slurm_release, tracks_group_only }
            }
            Some(squeue) => Role::Step { squeue },
            None => Role::Alone,
        }
    }

    pub(super) fn allocation(&self) -> Allocation {
        let rules = Rules {
            slurm_release: self.slurm_release,
            kill_wait: Duration::from_secs(self.kill_wait.into()),
            spares_children: self.proctrack == "cgroup",
            propagated: self.propagate.clone(),
            appends: self.append,
            task_prolog: self.task_prolog.clone(),
        };
        let own = std::env::vars_os().filter(|(name, _)| name != TOKEN_VARIABLE);
        let mut variables =
            BTreeMap::from_iter(own.chain(self.squeue.iter().flat_map(|_| shell_functions())));
        variables.extend(self.tasks.clone().map(|tasks| ("SLURM_TASKS_PER_NODE".into(), tasks)));
        let scheduler =
            if self.squeue.is_some() { SchedulerKind::Slurm } else { SchedulerKind::Pbs };
        let job = std::env::var(scheduler.id_variable()).ok().map(|id| KeptJob { scheduler, id });
        let (started, variables) = (Some(SystemTime::now()), Vec::from_iter(variables));
        Allocation { rules, started, variables, limits: own_limits(), job }
    }
}

/// Recovers a login's functions, such as `module`, which dash does not pass on to the keeper.
fn shell_functions() -> Vec<(OsString, OsString)> {
    let all = std::fs::read(format!("/proc/{}/environ", nix::unistd::getppid()));
    let function = |entry: &[u8]| {
        let at = entry.iter().position(|byte| *byte == b'=')?;
        let part = |bytes: &[u8]| OsString::from_vec(bytes.into());
        entry.starts_with(b"BASH_FUNC_").then(|| (part(&entry[..at]), part(&entry[at + 1..])))
    };
    all.unwrap_or_default().split(|byte| *byte == 0).filter_map(function).collect()
}
