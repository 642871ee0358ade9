//! The files of checkpoints, which a worker writes, reads and removes as their job's owner.
//!
//! ```text
//! QEMU <--> libvirt <--pipe--> worker <--sealed pieces--> the owner's storage
//! ```
//!
//! Nothing is staged on the host, and no byte reaches QEMU before its piece has been verified.

mod direct;
mod output;
mod pipe;
mod pruning;
mod read_ahead;
mod sealed;
mod upkeep;
mod worker;
mod write_behind;

pub(crate) use pipe::Pipe;
pub(crate) use upkeep::Upkeep;
pub(crate) use worker::{CheckpointError, Parts, Progress, Task, Transfer, WORKER_COMMAND, work};
