//! Highly available services, after Frîncu's "Scheduling Highly Available Applications on Cloud
//! Environments": every node runs every component, so any one node can serve alone. Equations are
//! numbered as in that paper.

mod deployment;
mod error;
mod file;
mod flow;
mod forecast;
mod node_needs;
mod plan;
mod planner;
mod recent_peak;
mod service;
mod simulation;
mod values;

pub use deployment::{Deployment, NodeIdentity, NodeJob, NodeJobs, PlanRequest, PlanResult, views};
pub use error::FileError;
pub use file::MAX_FILE_BYTES;
pub use node_needs::NodeNeeds;
pub use plan::{Outcome, Plan, PlannedNode};
pub use planner::Method;
pub use service::Service;
pub use simulation::{Day, DayOptions, DayOutcome, Step, Traffic};
pub use values::{HitRate, ValueError};
