//! Batch scheduler drivers behind one trait.

mod local;
mod owner;
mod scheduler;
mod slurm;

pub use local::Local;
pub use scheduler::{
    GuestNode, HoldRequest, HostChoice, InnerRequest, JobRole, KeeperCommand, Scheduler,
    SchedulerError, SchedulerHost, SchedulerJobId, Sighting, SightingState, SiteLimits,
};
pub use slurm::{Slurm, SlurmSettings};

fn refused(reason: impl Into<String>) -> SchedulerError {
    SchedulerError::Refused { reason: reason.into() }
}

fn unanswered(reason: impl Into<String>) -> SchedulerError {
    SchedulerError::Unanswered { reason: reason.into() }
}

/// No critical section here leaves its data half changed, so a poisoned lock is still good.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
