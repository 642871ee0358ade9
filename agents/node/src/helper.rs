//! How the owner's processes that serve a guest begin: its file server and its router.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal};

use crate::error::{Cannot, Doing};

/// Returns standard input, which leads to the guest.
pub(crate) fn begin() -> Result<OwnedFd, Cannot> {
    crate::limits::raise_file_limit()?;
    // Slurm can be set to signal a job's whole cgroup. QEMU survives SIGUSR1, so this must too.
    SigSet::from(Signal::SIGUSR1).thread_block().doing("block a signal")?;
    io::stdin().as_fd().try_clone_to_owned().doing("take standard input")
}
