//! A worker's descendants. The worker is their subreaper, so it also sees those that daemonise.

use std::collections::{HashMap, HashSet};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpgrp, getpid, getppid, getsid, setsid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;
use topcluster_model::Exit;

use crate::error::{Cannot, Doing, warn};
use crate::sync::lock;

/// The time between SIGTERM and SIGKILL.
pub(crate) const GRACE: Duration = Duration::from_secs(2);
/// Lets a filter such as `> >(tee log)` pass on a command's last lines.
pub(crate) const LINGER: Duration = Duration::from_millis(200);
/// A process that outlasts SIGKILL by this much is stuck in the kernel or is another user's.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// Only a child's end is signalled to us, and not a grandchild's.
const RECHECK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Processes {
    awaited: Mutex<HashMap<Pid, oneshot::Sender<Exit>>>,
    /// Set while another thread waits for children of its own, whose statuses we must not take.
    shared: AtomicBool,
    reaped: Notify,
}

/// Sessions whose processes, with their descendants, are to be left alone.
#[derive(Default)]
pub(crate) struct Spared(HashSet<Pid>);

impl Processes {
    pub(crate) fn adopt() -> Result<Arc<Self>, Cannot> {
        prctl::set_child_subreaper(true).doing("become a subreaper")?;
        let mut ended = signal(SignalKind::child()).doing("watch for SIGCHLD")?;
        let processes = Arc::<Self>::default();
        let reaper = processes.clone();
        tokio::spawn(async move {
            while ended.recv().await.is_some() {
                reaper.reap();
            }
        });
        Ok(processes)
    }

    /// Starts a command in a session of its own. It is killed if this process is.
    pub(crate) fn spawn(
        &self,
        mut command: Command,
    ) -> io::Result<(Child, impl Future<Output = Exit> + use<>)> {
        let parent = getpid();
        // SAFETY: `detach` makes system calls only, and neither allocates nor locks.
        let child = unsafe { command.pre_exec(move || Ok(detach(parent)?)) }.spawn()?;
        let exit = self.exit_of(Pid::from_raw(child.id().cast_signed()));
        Ok((child, exit))
    }

    /// The child must have been started since this task last waited.
    pub(crate) fn exit_of(&self, child: Pid) -> impl Future<Output = Exit> + use<> {
        let (sender, exit) = oneshot::channel();
        lock(&self.awaited).insert(child, sender);
        async { exit.await.unwrap_or(Exit::Signal(Signal::SIGKILL as u8)) }
    }

    pub(crate) fn set_shared(&self, shared: bool) {
        self.shared.store(shared, Ordering::Relaxed);
        self.reap();
    }

    fn reap(&self) {
        let mut awaited = lock(&self.awaited);
        let ended: Vec<_> = if self.shared.load(Ordering::Relaxed) {
            awaited.keys().filter_map(|pid| try_wait(pid.as_raw())).collect()
        } else {
            std::iter::from_fn(|| try_wait(-1)).collect()
        };
        for (pid, exit) in ended {
            if let Some(waiter) = awaited.remove(&pid) {
                let _ = waiter.send(exit);
            }
        }
        self.reaped.notify_waiters();
    }

    pub(crate) async fn gone_within(&self, limit: Duration, spared: &Spared) -> bool {
        timeout(limit, self.until_gone(spared, |_| {})).await.is_ok()
    }

    /// Sends SIGTERM, and SIGKILL after `grace`.
    pub(crate) async fn end_within(&self, grace: Duration, spared: &Spared) {
        Self::terminate(spared);
        if !self.gone_within(grace, spared).await {
            self.kill(spared).await;
        }
    }

    pub(crate) fn terminate(spared: &Spared) {
        for process in descendants(spared) {
            let _ = kill(process.pid, Signal::SIGTERM);
            let _ = kill(process.pid, Signal::SIGCONT);
        }
    }

    pub(crate) async fn kill(&self, spared: &Spared) {
        if timeout(KILL_TIMEOUT, self.until_gone(spared, Process::kill)).await.is_err() {
            warn("some of the job's processes cannot be killed");
        }
    }

    async fn until_gone(&self, spared: &Spared, act: fn(&Process)) {
        loop {
            let left = descendants(spared);
            if left.is_empty() {
                return;
            }
            left.iter().for_each(act);
            let _ = timeout(RECHECK, self.reaped.notified()).await;
        }
    }
}

impl Spared {
    pub(crate) fn all_running() -> Self {
        Self(descendants(&Self::default()).iter().map(|process| process.session).collect())
    }
}

/// Gives a new child a session of its own, and has it killed if its parent is.
pub(crate) fn detach(parent: Pid) -> nix::Result<()> {
    // A process that has taken a terminal leads its session already.
    if getsid(None)? != getpid() {
        setsid()?;
    }
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH) }
}

pub(crate) fn kill_descendants(spared: &Spared) {
    descendants(spared).iter().for_each(Process::kill);
}

/// A negative `pid` is a process group.
pub(crate) fn send(pid: i32, signal: u8) {
    // SAFETY: no memory is involved. nix has no name for a real-time signal.
    unsafe { libc::kill(pid, signal.into()) };
}

/// Kills the processes of the session that `leader` has or had, and their descendants.
pub(crate) fn kill_session(leader: Pid) {
    // Most tasks leave nothing, and reading every process's state would delay the next step.
    if Process::ids().all(|pid| getsid(Some(pid)) != Ok(leader)) {
        return;
    }
    let all = descendants(&Spared::default());
    let mut doomed = HashSet::new();
    // Parents come before their children.
    for process in all {
        if process.session == leader || doomed.contains(&process.parent) {
            doomed.insert(process.pid);
            process.kill();
        }
    }
}

pub(crate) fn oom_kills() -> u64 {
    let counters = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

pub(crate) fn try_wait(which: i32) -> Option<(Pid, Exit)> {
    let mut status = 0;
    // nix's `waitpid` loses a child that died of a real-time signal.
    // SAFETY: `status` outlives the call.
    let pid = unsafe { libc::waitpid(which, &raw mut status, libc::WNOHANG) };
    let status = ExitStatus::from_raw(status);
    let exit = match status.signal() {
        Some(signal) => Exit::Signal(signal as u8),
        None => Exit::Code(status.code()? as u8),
    };
    (pid > 0).then_some((Pid::from_raw(pid), exit))
}

pub(crate) fn descendants(spared: &Spared) -> Vec<Process> {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    if waitid(Id::All, peek) == Err(Errno::ECHILD) {
        return Vec::new();
    }
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for process in Process::all().filter(|process| !spared.0.contains(&process.session)) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&getpid()).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    found
}

#[derive(Debug, PartialEq)]
pub(crate) struct Process {
    pub(crate) pid: Pid,
    pub(crate) parent: Pid,
    group: Pid,
    pub(crate) session: Pid,
    /// Neither a kernel thread nor a zombie whose threads have all ended.
    pub(crate) runs_user_code: bool,
    /// Includes the time of the children that the process has waited for.
    pub(crate) cpu_ticks: u64,
    pub(crate) resident_pages: u64,
}

impl Process {
    fn ids() -> impl Iterator<Item = Pid> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Self::ids().filter_map(|pid| {
            Self::parse(pid, &String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?))
        })
    }

    fn parse(pid: Pid, stat: &str) -> Option<Self> {
        // The command's name comes first, in brackets, and may hold anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').take(22).collect();
        let id = |index: usize| fields.get(index)?.parse().ok().map(Pid::from_raw);
        let in_kernel = fields.get(6)?.parse::<u32>().ok()? & libc::PF_KTHREAD as u32 != 0;
        let dead = fields[0] == "Z" && *fields.get(17)? == "1";
        let runs_user_code = !in_kernel && !dead;
        let count = |index: usize| fields.get(index)?.parse::<u64>().ok();
        let (cpu_ticks, resident_pages) =
            ((11..15).filter_map(count).sum(), count(21).unwrap_or(0));
        let (parent, group, session) = (id(1)?, id(2)?, id(3)?);
        Some(Self { pid, parent, group, session, runs_user_code, cpu_ticks, resident_pages })
    }

    fn kill(&self) {
        // A group is signalled at once, so forking fast does not outrun it.
        if self.group.as_raw() > 1 && self.group != getpgrp() {
            let _ = killpg(self.group, Signal::SIGKILL);
        }
        let _ = kill(self.pid, Signal::SIGKILL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        let stat = "9 (a) Z 1 1 1) S 4 5 6 0 -1 4194560 0 0 0 0 1 2 3 4 20 0 1 0 7 0 8";
        let [pid, parent, group, session] = [9, 4, 5, 6].map(Pid::from_raw);
        let (runs_user_code, cpu_ticks, resident_pages) = (true, 10, 8);
        let expected =
            Process { pid, parent, group, session, runs_user_code, cpu_ticks, resident_pages };
        assert_eq!(Process::parse(pid, stat), Some(expected));
    }
}
