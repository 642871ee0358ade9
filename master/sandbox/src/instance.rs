//! Finds and stops a running sandbox.
//!
//! The supervisor holds a record lock, and the kernel says who the holder is. So there is no PID
//! file to go stale, and a recycled PID is never taken for the supervisor.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::Signal;

use super::error::{Context, Result};
use super::layout::{RUN, SandboxDir};

const LOCK: &str = "supervisor";
const STOP_LIMIT: Duration = Duration::from_secs(15);

const WHOLE_FILE: libc::flock = libc::flock {
    l_type: libc::F_WRLCK as libc::c_short,
    l_whence: libc::SEEK_SET as libc::c_short,
    l_start: 0,
    l_len: 0,
    l_pid: 0,
};

pub(super) struct Instance {
    pid: libc::pid_t,
    pidfd: OwnedFd,
}

pub(super) fn open_lock(dir: &SandboxDir, name: &str) -> Result<File> {
    let path = dir.lock(name);
    File::options().append(true).create(true).mode(0o600).open(&path).on("open", path)
}

/// Marks this process as the supervisor for as long as the file stays open.
pub(super) fn claim(dir: &SandboxDir) -> Result<File> {
    let file = open_lock(dir, LOCK)?;
    fcntl(&file, FcntlArg::F_SETLK(&WHOLE_FILE)).on("lock", dir.lock(LOCK))?;
    Ok(file)
}

/// For a process that outlives `up`, and has opened nothing yet. It drops whatever the caller of
/// `up` leaked, such as a pipe whose reader would wait until the sandbox ends.
pub(super) fn close_inherited() {
    // SAFETY: nothing in this process owns these.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) };
}

fn holder(file: &File) -> Result<Option<libc::pid_t>> {
    let mut lock = WHOLE_FILE;
    fcntl(file, FcntlArg::F_GETLK(&mut lock)).to("find the supervisor")?;
    Ok((libc::c_int::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_pid))
}

impl Instance {
    pub(super) fn find(dir: &SandboxDir) -> Result<Option<Self>> {
        let file = match File::open(dir.lock(LOCK)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.on("open", dir.lock(LOCK))?,
        };
        let Some(pid) = holder(&file)? else { return Ok(None) };
        // SAFETY: the call takes no pointer.
        let pidfd = match Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) }) {
            Err(Errno::ESRCH) => return Ok(None),
            pidfd => pidfd.to("reach the supervisor")?,
        };
        // SAFETY: the descriptor is new, and nothing else owns it.
        let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd as RawFd) };
        // If the PID still holds the lock, it had not been recycled when it was opened.
        Ok((holder(&file)? == Some(pid)).then_some(Self { pid, pidfd }))
    }

    /// The front node's namespaces.
    pub(super) fn namespaces(&self) -> PathBuf {
        format!("/proc/{}/ns", self.pid).into()
    }

    /// One of the supervisor's files, as it is reached from the machine.
    pub(super) fn run_file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{RUN}/{name}", self.pid).into()
    }

    /// Children of this process will be processes of the sandbox, see its cgroups and end with it.
    pub(super) fn adopt_children(&self) -> Result<()> {
        setns(&self.pidfd, CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWCGROUP)
            .to("enter the sandbox")
    }

    /// The kernel ends every process in a PID namespace before it reports the end of the first.
    pub(super) fn stop(&self) -> Result<()> {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            self.send(signal)?;
            if self.ends_within(STOP_LIMIT)? {
                return Ok(());
            }
        }
        Err(io::Error::from(ErrorKind::TimedOut)).to(&format!("stop process {}", self.pid))
    }

    /// The supervisor lets go of its namespaces before it waits for the other processes to die.
    pub(super) fn is_ending(&self) -> bool {
        !self.namespaces().join("mnt").exists()
    }

    pub(super) fn ends_within(&self, time: Duration) -> Result<bool> {
        let timeout = PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX);
        let ready = poll(&mut [PollFd::new(self.pidfd.as_fd(), PollFlags::POLLIN)], timeout);
        Ok(ready.to("wait for the supervisor")? > 0)
    }

    fn send(&self, signal: Signal) -> Result<()> {
        let (pidfd, no_info) = (self.pidfd.as_raw_fd(), std::ptr::null::<libc::siginfo_t>());
        // SAFETY: the descriptor is open, and the only pointer may be null.
        let sent =
            unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd, signal as i32, no_info, 0) };
        match Errno::result(sent) {
            Ok(_) | Err(Errno::ESRCH) => Ok(()),
            Err(error) => Err(error).to("signal the supervisor"),
        }
    }
}
