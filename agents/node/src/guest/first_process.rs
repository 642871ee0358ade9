//! Process 1 of a user's own image. It keeps the place for systemd, which runs nowhere else.
//!
//! The guest's real first process is the site's and sees the site's files, so the agent moves into
//! a namespace of processes that has its own.

use std::io;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork};

use crate::error::warn;
use crate::own_image::systemd;
use crate::processes::try_wait;

/// Returns in the new first process's child. Call it before there is a second thread.
pub(super) fn begin() -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWPID)?;
    // SAFETY: there is no other thread.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        let _ = waitpid(child, None);
        std::process::exit(1);
    }
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, None::<&str>)?;
    let awaited = Signal::SIGCHLD | systemd::REQUEST;
    awaited.thread_block()?;
    // SAFETY: there is no other thread.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        reap_until_end_of(child, awaited);
        std::process::exit(1);
    }
    Ok(awaited.thread_unblock()?)
}

fn reap_until_end_of(agent: Pid, awaited: SigSet) {
    while let Ok(signal) = awaited.wait() {
        if signal == systemd::REQUEST {
            warn(systemd::take_over());
        }
        while let Some((child, _)) = try_wait(-1) {
            if child == agent {
                return;
            }
        }
    }
}
