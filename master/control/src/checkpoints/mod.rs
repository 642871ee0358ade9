//! Resumable jobs: a checkpoint between each of their allocations.
//!
//! ```text
//!                 saved                          launched
//! running ------------------> fresh checkpoint ------------> running, past its checkpoint
//!                              |      ^                            | lost before it is saved again
//!       asked for, or unusable v      | resume                     v
//!                            checkpointed <------------------------+ only `resume --rewind`
//! ```
//!
//! A launch is stored before any VM runs, so a checkpoint that is still fresh has never been run.

mod history;
mod life;
mod policy;
mod pruning;

pub use history::EarlierUsage;
pub(crate) use history::History;
pub use policy::CheckpointPolicy;
pub(crate) use pruning::Leftovers;
