//! Starts an adopted job's keepers, one on each of its hosts.
//!
//! The job's script has its own host's keeper as a child, and waits for it at the end. Under Slurm
//! all others are a step of their own, so that they outlast the command or the step that started
//! them, and get the scheduler's wait at the job's end to put their VMs into the pool.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Child;
use tokio::time::timeout;
use topcluster_model::SchedulerKind;
use topcluster_protocol::adoption::Adoption;
use topcluster_protocol::allocation::apart_option;
use topcluster_protocol::node::TOKEN_VARIABLE;

use super::job::{Job, variable};
use super::options::ask_for_nothing;
use crate::own_command::OwnCommand;
use crate::processes::Process;

const EXIT_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Keepers {
    child: Option<Child>,
    srun: Option<Child>,
}

impl Keepers {
    pub(super) async fn start(
        agent: &OwnCommand,
        job: &Job,
        adoption: &Adoption,
        socket: &Path,
    ) -> io::Result<Self> {
        let mut keep = agent.0.clone();
        keep.extend(["keep".into(), "--socket".into(), socket.into()]);
        keep.push(format!("--attempt={}", adoption.attempt).into());
        keep.extend(adoption.keeper_options.iter().map(Into::into));
        keep.extend(variable("SLURM_TASKS_PER_NODE").map(|it| format!("--tasks={it}").into()));
        let command = |words: &[OsString]| detached(words, &adoption.token);
        let mut keepers = Self::default();
        if job.is_script {
            let mut child = command(&[&keep[..], &["--beside-script".into()]].concat());
            // SAFETY: this makes one system call.
            unsafe { child.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
            keepers.child = Some(spawn(child)?);
            let host = variable("SLURMD_NODENAME").unwrap_or_default();
            keep.push(format!("--script-host={host}").into());
        }
        match job.scheduler {
            SchedulerKind::Slurm if job.is_script && adoption.hosts == 1 => {}
            SchedulerKind::Slurm => {
                let mut srun = command(&[step_options(job, adoption), keep].concat());
                // srun would take the job's options from these.
                let is_option = |name: &str| {
                    ["SLURM", "SRUN_", "_SLURM", "PMI"].iter().any(|it| name.starts_with(it))
                        && !["SLURM_CONF", "SLURM_ARRAY_", "SLURM_SUBMIT_"]
                            .iter()
                            .any(|it| name.starts_with(it))
                };
                for (name, _) in
                    std::env::vars_os().filter(|(it, _)| is_option(&it.to_string_lossy()))
                {
                    srun.env_remove(name);
                }
                srun.env("SLURM_RESTART_COUNT", (adoption.attempt.number - 1).to_string());
                keepers.srun = Some(spawn(srun)?);
            }
            SchedulerKind::Pbs => {
                let here =
                    (!job.is_script).then(|| words(&["/bin/sh", "-c", "\"$@\" &", "keeper"]));
                for launcher in here.into_iter().chain(other_pbs_hosts(&adoption.token)?) {
                    spawn(command(&[launcher, keep.clone()].concat()))?.wait().await?;
                }
            }
        }
        Ok(keepers)
    }

    /// Leaves the keepers' step to run without its srun. If that were killed with our own step, its
    /// helper would cancel theirs.
    pub(super) async fn let_go(&mut self) {
        let Some(mut srun) = self.srun.take_if(|_| self.child.is_none()) else { return };
        let pid = srun.id().map(|id| Pid::from_raw(id.cast_signed()));
        for helper in Process::all().filter(|process| Some(process.parent) == pid) {
            let _ = kill(helper.pid, Signal::SIGKILL);
        }
        let _ = srun.kill().await;
    }

    /// Returns when a process that should have brought the keeper to this host has ended.
    pub(super) async fn have_failed(&mut self) {
        match self.child.as_mut().or(self.srun.as_mut()) {
            Some(child) => drop(child.wait().await),
            None => std::future::pending().await,
        }
    }

    /// Slurm kills what is left when the job's script ends, and its accounts would show that.
    pub(super) async fn await_exit(self) {
        for mut child in self.child.into_iter().chain(self.srun) {
            let _ = timeout(EXIT_TIME, child.wait()).await;
        }
    }
}

fn words(words: &[&str]) -> Vec<OsString> {
    words.iter().map(Into::into).collect()
}

/// The step spans all hosts, so it fits any allocation.
fn step_options(job: &Job, Adoption { hosts, keeper_options, .. }: &Adoption) -> Vec<OsString> {
    let option = |name| keeper_options.iter().find_map(|option| option.strip_prefix(name));
    let srun = PathBuf::from(option("--squeue=").unwrap_or_default()).with_file_name("srun");
    let apart = apart_option(option("--slurm-release=").and_then(|it| it.parse().ok()));
    let options = format!(
        "--jobid={} --job-name=keepers {apart} --whole --mem=0 --nodes={hosts} --ntasks={hosts} \
         --ntasks-per-node=1 --cpu-bind=none --mpi=none --distribution=block --kill-on-bad-exit=0 \
         --wait=0 --export=ALL --chdir=/ --input=/dev/null --output=/dev/null --error=/dev/null",
        job.claim.id
    );
    [srun.into()].into_iter().chain(options.split(' ').map(Into::into)).collect()
}

/// The commands that start a task on each host but this one. The node file has a line for each task.
fn other_pbs_hosts(token: &str) -> io::Result<Vec<Vec<OsString>>> {
    let nodes = std::fs::read_to_string(variable("PBS_NODEFILE").unwrap_or_default())?;
    let own = variable("PBS_NODENUM").and_then(|number| nodes.lines().nth(number.parse().ok()?));
    let mut seen = std::collections::HashSet::<&str>::from_iter(own.or(nodes.lines().next()));
    let (path, token) = (
        format!("PATH={}", variable("PATH").unwrap_or_default()),
        format!("{TOKEN_VARIABLE}={token}"),
    );
    let firsts = nodes.lines().enumerate().filter(|(_, host)| seen.insert(host));
    let launcher = |(index, _): (usize, _)| {
        words(&["pbsdsh", "-o", "-n", &index.to_string(), "--", "/usr/bin/env", &path, &token])
    };
    Ok(firsts.map(launcher).collect())
}

/// The process gets none of the command's signals, and keeps none of its pipes open.
fn detached(words: &[OsString], token: &str) -> Command {
    let mut command = OwnCommand(words.into()).with(&[]);
    ask_for_nothing(command.env(TOKEN_VARIABLE, token));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open = Vec::from_iter(open.filter_map(|it| it.file_name().to_str()?.parse::<i32>().ok()));
    let close = move || {
        for descriptor in open.iter().filter(|it| **it > 2) {
            // SAFETY: this only sets a flag, and fails for a descriptor that is not open.
            unsafe { libc::fcntl(*descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        Ok(())
    };
    // SAFETY: `close` makes system calls only, and neither allocates nor locks.
    unsafe { command.current_dir("/").process_group(0).pre_exec(close) };
    command
}

fn spawn(command: Command) -> io::Result<Child> {
    tokio::process::Command::from(command).spawn()
}
