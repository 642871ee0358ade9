//! The one task that owns the master's core.
//!
//! ```text
//! messages -> Control -> changed records, archive -> commit, on another thread -> outputs
//!                ^                                         |
//!                +------ what the commit looked up --------+
//! ```
//!
//! Nothing leaves before the state that led to it is durable, so after a crash the store is never
//! behind what a user, a host or the scheduler was told. While one group of changes is being
//! committed, the task gathers the next.

mod batch;
mod committer;
mod task;

pub(crate) use task::StateTask;
