//! The relay between an in-process master, real sockets and real child processes.

mod installs;
mod keepers;
mod rig;
mod vms;
