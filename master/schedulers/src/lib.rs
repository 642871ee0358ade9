//! Batch scheduler drivers behind one trait.

mod scheduler;

pub use scheduler::{
    GuestNode, HoldRequest, HostChoice, InnerRequest, JobRole, KeeperCommand, Scheduler,
    SchedulerError, SchedulerHost, SchedulerJobId, Sighting, SightingState, SiteLimits,
};
