//! What the engine asks of the scheduler and of hosts.

use std::time::Duration;

use topcluster_model::{
    BaseImage, Exit, ImageKey, Name, NodeId, OwnerQuery, SavePlan, Shape, Tier, VmId,
};

use crate::{Allocation, AllocationId, HostChoice, HostId, InstallOrder, Place, Time, VmKind};

#[derive(Clone, Debug)]
pub enum Action {
    Scheduler(SchedulerCall),
    Host(HostId, HostOrder),
    /// The allocation has given everything back, and the engine has forgotten it.
    Ended(Box<Allocation>),
}

/// Each may be repeated, except `Submit`. The answers are [`crate::SchedulerReport`]s.
#[derive(Clone, Debug)]
pub enum SchedulerCall {
    /// Answered by `Submitted`.
    Submit {
        allocation: AllocationId,
        plan: PlaceholderPlan,
    },
    Revise {
        allocation: AllocationId,
        id: Name,
        hosts: HostChoice,
    },
    Cancel {
        allocation: AllocationId,
        id: Name,
    },
    Requeue {
        allocation: AllocationId,
        id: Name,
    },
    /// Requeues an adopted job, unless it has been cancelled or has had more than these restarts.
    Retain {
        id: Name,
        restarts: u32,
    },
    /// Lets such a job start on these hosts as soon as it can, or without any holds it. Answered
    /// only by `Unanswered`.
    Restart {
        allocation: AllocationId,
        id: Name,
        hosts: HostChoice,
        shape: Shape,
        may_release: bool,
    },
    /// Makes a placeholder end at `end`, unless somebody has changed its limit from `padded`.
    /// Answered only by `Unanswered`.
    Trim {
        allocation: AllocationId,
        id: Name,
        padded: Duration,
        end: Time,
    },
    /// Answered by `Polled`.
    Poll(Vec<OwnerQuery>),
    /// Answered by `Listed` and `GuestsListed`, or by `ListingFailed`.
    ListSite,
    /// Draws up what a guest needs to join the scheduler, for the guest to be ordered to.
    Enrol(Place),
    /// Answered by `InnerSubmitted`.
    SubmitInner(AllocationId),
    /// Deletes the records of guests. With an allocation, answered by `Unregistered` or `Unanswered`.
    Unregister {
        allocation: Option<AllocationId>,
        vms: Vec<VmId>,
    },
}

/// Each may be repeated or lost, since the engine repeats all open orders when a host says hello.
///
/// Large parts are boxed, since every order is copied through several queues.
#[derive(Clone, Debug)]
pub enum HostOrder {
    /// Asks which digest the job's own image has. Answered by `ImageResolved` or a failure.
    Resolve(Place),
    /// Gets that image into the host's cache. Answered by `ImageReady` or a failure.
    Fetch { place: Place, from: Option<HostId> },
    /// Has no answer. If it is lost, the host's next hello lists the image again.
    Evict(ImageKey),
    /// Creates a VM of this kind, or without a kind resumes it. Answered by `VmReady`,
    /// `VmUnfit` or `VmGone`.
    Obtain { node: NodeId, vm: VmId, create: Option<Box<VmKind>> },
    /// Answered by `VmShelved` or `VmGone`.
    Shelve { vm: VmId, tier: Tier },
    /// Answered by `Saved`, when the host has tried.
    Plan { vm: VmId, plan: SavePlan },
    /// Has no answer, and is repeated after each hello.
    KeepImages(Vec<BaseImage>),
    /// Answered by `VmGone`.
    Destroy(VmId),
    /// Lets this user's keeper exit. Answered by `KeeperLeft`.
    Dismiss { allocation: AllocationId, user: Name, exit: Exit },
    /// Answered by `Installed` or a failure.
    Install { place: Place, order: Box<InstallOrder> },
    /// Rank 0 answers with `Started` and then `Exited`, and any node may with a failure.
    Launch(Place),
    /// Answered by `Finished`.
    Finish(Place),
}

/// What a placeholder asks for, besides the shape and the queue of its demand.
#[derive(Clone, Debug)]
pub struct PlaceholderPlan {
    /// For each node or core, as the demand counts it.
    pub memory_mib: Option<u64>,
    pub wall_time: Option<Duration>,
    pub hosts: HostChoice,
    /// An earlier attempt has waited its turn.
    pub urgent: bool,
}
