//! The few terms that the master and the agents share.

mod ids;
mod terms;

pub use ids::{AttemptId, BadId, JobId, NodeId, VmId};
pub use terms::{Dependency, Exit, HoldEnd, NodeKind, RunMode, Shape, Stream, Tier};
