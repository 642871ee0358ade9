//! The few terms that the master and the agents share.

mod closeness;
mod dependency;
pub mod escaping;
mod ids;
pub mod service;
pub mod setup;
pub mod staging;
mod terms;

pub use closeness::{BadLambda, Closeness, Lambda};
pub use dependency::{Condition, Dependency};
pub use ids::{AttemptId, BadId, JobId, NodeId, VmId};
pub use terms::{
    Exit, HoldEnd, NodeKind, Obstacle, OpenShape, Per, RunMode, Shape, Stream, Tier, VmUsage,
};
