//! What the engine is told. Repeated and outdated events do no harm.

use std::net::IpAddr;

use topcluster_model::{
    Exit, FixedImage, ImageKey, Inventory, JobEnd, Keeper, Name, NodeId, OwnerQuery, SaveCause,
    SaveReport, SchedulerError, SchedulerJob, SchedulerJobId, Tier, VmId, VmLoss, VmSize, VmUsage,
};

use crate::{AllocationId, HostFacts, HostId, Time};

#[derive(Clone, Debug)]
pub enum Event {
    Cancel(AllocationId),
    /// Has a resumable job saved as soon as it runs.
    Checkpoint(AllocationId, SaveCause),
    Saved(Box<SaveReport>),
    /// The job cannot run, for a reason that another attempt would repeat.
    Fail {
        allocation: AllocationId,
        reason: String,
    },
    /// The state is a backup's, so the allocation may have run and ended since.
    Restored(AllocationId),
    /// While paused, no allocation starts a payload.
    Pause(bool),
    /// With a reason, the host gets no new jobs. Without one, it is back in use.
    Drain {
        host: HostId,
        reason: Option<String>,
    },
    Scheduler(SchedulerReport),

    HostConnected(Box<HostArrival>),
    HostDisconnected(HostId),
    /// The keeper has been found genuine.
    KeeperArrived {
        host: HostId,
        keeper: Keeper,
    },
    KeeperLeft {
        host: HostId,
        allocation: AllocationId,
    },
    VmReady {
        vm: VmId,
        address: IpAddr,
        router: Option<u16>,
        is_clone: bool,
    },
    /// A pooled VM cannot be given its node's size, and is as it was.
    VmUnfit {
        node: NodeId,
        vm: VmId,
        tier: Tier,
        size: VmSize,
    },
    VmUsed {
        vm: VmId,
        usage: VmUsage,
    },
    VmShelved {
        vm: VmId,
        disk_mib: u64,
    },
    VmGone {
        vm: VmId,
        cause: VmLoss,
    },

    ImageResolved {
        node: NodeId,
        image: FixedImage,
    },
    ImageProgress {
        allocation: AllocationId,
        line: String,
    },
    /// The host has the image, whatever has become of the node that needed it.
    ImageReady {
        host: HostId,
        node: NodeId,
        key: ImageKey,
        size_mib: u64,
    },
    Installed {
        node: NodeId,
        digest: Name,
        size_mib: u64,
        build_kept: bool,
    },
    Joined(NodeId),
    Started(AllocationId),
    Exited {
        allocation: AllocationId,
        exit: Exit,
    },
    /// The node cannot run the job, by a fault of the site.
    NodeFaulted {
        node: NodeId,
        reason: String,
    },
    Finished(NodeId),
}

/// The answers to [`crate::SchedulerCall`]s.
#[derive(Clone, Debug)]
pub enum SchedulerReport {
    Listed(Inventory),
    ListingFailed,
    /// Our VMs that were nodes of the scheduler at some time after `asked`.
    GuestsListed {
        asked: Time,
        vms: Vec<VmId>,
    },
    Submitted {
        allocation: AllocationId,
        result: Result<SchedulerJobId, SchedulerError>,
    },
    /// From a scheduler that tells of each end without being polled.
    Ended {
        allocation: AllocationId,
        end: JobEnd,
    },
    /// Every job of these owners that has our mark or that a query names, as the scheduler knew
    /// it at some time after `asked`. The queries may have been made well before then.
    Polled {
        asked: Time,
        queries: Vec<OwnerQuery>,
        jobs: Vec<SchedulerJob>,
    },
    InnerSubmitted {
        allocation: AllocationId,
        result: Result<SchedulerJobId, SchedulerError>,
    },
    Unregistered(AllocationId),
    /// A `Trim` or an `Unregister` must be tried again.
    Unanswered(AllocationId),
}

/// All that a host is and has when its agent says hello.
#[derive(Clone, Debug)]
pub struct HostArrival {
    pub host: HostId,
    pub facts: HostFacts,
    /// The digests and sizes of the applications under the site prefix.
    pub installed: Vec<(Name, u64)>,
    pub own_images: Vec<(ImageKey, u64)>,
    /// A VM has a tier if it is in the pool.
    pub vms: Vec<(VmId, Option<Tier>)>,
    pub keepers: Vec<Keeper>,
}
