//! Everything that the engine waits for by the clock.

use topcluster_model::{Name, VmId};

use crate::{AllocationId, HostId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Timer {
    /// Ask the scheduler for its hosts and queues.
    ListSite,
    /// Ask the scheduler about all our jobs.
    Poll,
    /// Hosts came or went, and what depends on them is decided again.
    SiteChanged,
    /// Ask about one owner's jobs, ahead of the next poll.
    PollOwner(Name),
    /// Try again to submit in a lane whose queue was full.
    LaneRetry(Name),
    /// Repeat a call that the scheduler did not answer.
    CallRetry(AllocationId),
    /// The allocation's state has lasted too long.
    Deadline(AllocationId),
    /// The placeholder ended so long ago that nothing of the allocation can still be running.
    Lease(AllocationId),
    /// A placeholder that is confined to a latency group tries another, or any hosts.
    NextGroup(AllocationId),
    /// The placeholder has waited long enough for qualified hosts.
    Patience(AllocationId),
    /// The scheduler has saved the start of an allocation that is to load a checkpoint.
    StartSaved(AllocationId),
    /// A resumable job has run for as long as it may over all of its allocations.
    TotalTime(AllocationId),
    /// The VM has been idle for too long.
    Expire(VmId),
    /// What was set aside on this host is tried again.
    ReturnToService(HostId),
}
