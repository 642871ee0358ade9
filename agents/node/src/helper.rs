//! How the owner's processes that serve a guest begin: its file server and its router.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};

use crate::error::{Cannot, Doing};

/// Returns standard input, which leads to the guest.
pub(crate) fn begin() -> Result<OwnedFd, Cannot> {
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
        .doing("raise the limit on open files")?;
    // Slurm can be set to signal a job's whole cgroup. QEMU survives SIGUSR1, so this must too.
    SigSet::from(Signal::SIGUSR1).thread_block().doing("block a signal")?;
    io::stdin().as_fd().try_clone_to_owned().doing("take standard input")
}
