//! The signals of a process that stands in for a command, and its death by the command's signal.

use std::io;
use std::task::Poll;

use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, pause};
use tokio::signal::unix::{SignalKind, signal};
use topcluster_model::Exit;
use topcluster_protocol::allocation::RELAYED_SIGNALS;

pub(crate) struct RelayedSignals {
    lines: Vec<(u8, tokio::signal::unix::Signal)>,
    witness: Option<Witness>,
}

/// A child in our process group that blocks all signals. If one of ours is pending there too, it
/// was sent to the group, as by `scancel --full`.
struct Witness(Pid);

impl RelayedSignals {
    pub(crate) fn listen() -> io::Result<Self> {
        let line = |number: u8| Ok((number, signal(SignalKind::from_raw(number.into()))?));
        let lines = RELAYED_SIGNALS.into_iter().map(line).collect::<io::Result<_>>()?;
        Ok(Self { lines, witness: None })
    }

    pub(crate) fn with_witness(self) -> io::Result<Self> {
        Ok(Self { witness: Some(Witness::start()?), ..self })
    }

    /// Returns a signal, and whether the whole process group got it. Safe to cancel.
    pub(crate) async fn next(&mut self) -> (u8, bool) {
        let received = std::future::poll_fn(|context| {
            let mut lines = self.lines.iter_mut();
            let ready =
                lines.find_map(|(number, it)| it.poll_recv(context).is_ready().then_some(*number));
            ready.map_or(Poll::Pending, Poll::Ready)
        });
        let number = received.await;
        let is_for_group = self.witness.as_ref().is_some_and(|witness| witness.has(number));
        if is_for_group {
            // A blocked signal stays pending for good.
            self.witness = Witness::start().ok();
        }
        (number, is_for_group)
    }
}

impl Witness {
    fn start() -> nix::Result<Self> {
        let (parent, usual) = (getpid(), SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?);
        // SAFETY: the child makes system calls only, and never returns.
        let forked = unsafe { fork() };
        if let Ok(ForkResult::Child) = forked {
            while prctl::set_pdeathsig(Signal::SIGKILL).is_ok() && getppid() == parent {
                pause();
            }
            // SAFETY: this ends the child without running anything of the parent's.
            unsafe { libc::_exit(0) }
        }
        usual.thread_set_mask()?;
        match forked? {
            ForkResult::Parent { child } => Ok(Self(child)),
            ForkResult::Child => Err(nix::Error::ECHILD),
        }
    }

    fn has(&self, number: u8) -> bool {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap_or_default();
        let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        let pending = pending.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
        pending.is_some_and(|mask| mask & 1 << (number - 1) != 0)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGKILL);
        let _ = waitpid(self.0, None);
    }
}

/// Dies of the signal that ended the command, so that the scheduler and shells see that signal.
/// Otherwise returns the code to exit with.
pub(crate) fn end_like(exit: Exit) -> u8 {
    // The signals from SIGSTOP to SIGTTOU would not end this process.
    if let Exit::Signal(number @ (..19 | 23..)) = exit {
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        // SAFETY: no handler is installed, and no memory is involved.
        unsafe {
            libc::signal(number.into(), libc::SIG_DFL);
            libc::raise(number.into());
        }
    }
    exit.code()
}
