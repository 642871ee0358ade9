//! A running service. Its driver calls [`Deployment::advance`] often, solves the plan requests that
//! come back, and passes each node's report to [`Deployment::observe`].
//!
//! ```text
//! node's observation -> traffic, loads -> PlanRequest -> PlanResult -> nodes requested or retired
//!         ^                                                  |
//!         +--------------- node's assignment <---------------+
//! ```

mod assignment;
mod loads;
mod node;
mod node_jobs;
mod plan_request;
mod planning;
mod routing;
mod scaling;
mod spread;
mod start_failures;
mod state;
mod status;
mod traffic;
pub mod views;

pub use assignment::NodeIdentity;
pub use node_jobs::{NodeJob, NodeJobs};
pub use plan_request::{PlanRequest, PlanResult};
pub use state::Deployment;
