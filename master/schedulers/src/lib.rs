//! Batch scheduler drivers behind one trait.

mod addresses;
mod commands;
mod local;
mod mark;
mod narrowing;
mod owner;
mod pbs;
mod scheduler;
mod script;
mod slurm;
mod sudo;
mod turns;
mod waiting;

pub use local::Local;
pub use pbs::{Pbs, PbsSettings};
pub use scheduler::{
    EndMail, GuestNode, HoldRequest, HostChoice, InnerRequest, JobRole, KeeperCommand, Scheduler,
    SchedulerError, SchedulerHost, SchedulerJobId, SchedulerQueue, Sighting, SightingState,
    SiteLimits, Trim, Watch,
};
pub use slurm::{Slurm, SlurmSettings};

fn refused(reason: impl Into<String>) -> SchedulerError {
    SchedulerError::Refused { reason: reason.into() }
}

fn unanswered(reason: impl Into<String>) -> SchedulerError {
    SchedulerError::Unanswered { reason: reason.into() }
}

impl HoldRequest {
    fn cores_per_task(&self) -> u32 {
        self.options.cores_per_task.unwrap_or(1).max(1)
    }

    fn memory_per(&self) -> topcluster_model::Per {
        self.options.memory_per.unwrap_or(self.shape.memory_per())
    }
}

/// The queue that a job asks for, or else the first that the site has listed.
fn listed_queue<'a>(listed: &'a [String], asked: Option<&str>) -> Result<&'a str, SchedulerError> {
    let found = listed.iter().find(|name| asked.is_none_or(|asked| asked == *name));
    found.map(String::as_str).ok_or_else(|| {
        let (asked, listed) = (asked.unwrap_or("default"), listed.join(", "));
        refused(format!("`{asked}` is not among the site's queues: {listed}"))
    })
}

/// No critical section here leaves its data half changed, so a poisoned lock is still good.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
