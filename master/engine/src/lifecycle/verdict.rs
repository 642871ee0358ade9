//! What it means that a placeholder ended before we let it.

use std::time::Duration;

use topcluster_model::{Exit, JobEnd};

use crate::{Allocation, Ending, Time};

pub(super) fn verdict(alloc: &Allocation, end: JobEnd) -> Ending {
    let fault = |reason: &str| Ending::Fault(reason.into());
    match end {
        JobEnd::Cancelled | JobEnd::CancelledAtLaunch | JobEnd::CancelledAtOnce { .. } => {
            if alloc.placeholder.cancelling {
                // We cancelled a placeholder that would not end, which is not the user's wish.
                verdict(alloc, JobEnd::Exited)
            } else if failed_to_launch(alloc, end) {
                fault("the scheduler cancelled its placeholder while starting it")
            } else {
                Ending::Cancelled
            }
        }
        JobEnd::TimedOut if alloc.demand.is_batch_job && alloc.marks.started.is_some() => {
            Ending::Exited(Exit::TimedOut)
        }
        JobEnd::TimedOut => Ending::Failed("the scheduler ended it at its time limit".into()),
        JobEnd::OutOfMemory => Ending::Failed("the scheduler ended it for lack of memory".into()),
        JobEnd::OverLimit => Ending::Failed("the scheduler ended it at a limit on CPU use".into()),
        JobEnd::Preempted => fault("the scheduler pre-empted it"),
        JobEnd::Requeued => fault("the scheduler requeued it"),
        JobEnd::NodeFailed => fault("one of its hosts failed"),
        JobEnd::Exited => fault("a keeper of its placeholder ended"),
        JobEnd::Vanished => fault("the scheduler lost its placeholder"),
    }
}

/// Slurm cancels a job that it cannot launch, and never says who cancelled a job.
fn failed_to_launch(alloc: &Allocation, end: JobEnd) -> bool {
    match (alloc.marks.bound, end) {
        // If it had hosts, a prolog may have failed on one.
        (None, _) => end != JobEnd::Cancelled || alloc.had_hosts(),
        (Some(bound), _) => was_started_again(end, bound),
    }
}

/// A controller that lost its state starts a job a second time, and then cancels it.
pub(super) fn was_started_again(end: JobEnd, first: Time) -> bool {
    matches!(end, JobEnd::CancelledAtOnce { started }
        if Time::after_epoch(Duration::from_secs(started)) > first)
}
