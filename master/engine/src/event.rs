//! What a driver tells the engine. Repeated and outdated events do no harm.

use std::net::IpAddr;
use std::time::Duration;

use topcluster_model::{AttemptId, Exit, HoldEnd, JobId, NodeId, Obstacle, Tier, VmId, VmUsage};

use crate::{HostFacts, HostId, Listing, Name, Queue, Time};

#[derive(Clone, Debug)]
pub enum Event {
    Cancel(JobId),
    /// Takes a job that has not started out of the queue, until `Release`.
    Withhold(JobId),
    Release(JobId),
    /// Ends a job that will never be released.
    Abandon {
        job: JobId,
        reason: String,
    },
    /// The state is a backup's, and the job may have run since.
    Restored(JobId),
    /// While paused, no job starts.
    Pause(bool),
    /// With a reason, the host gets no new jobs. Without, it is back in use, whatever kept it out.
    Drain {
        host: HostId,
        reason: Option<String>,
    },

    /// All of the scheduler's hosts and queues that are ours to use. The first queue is the default.
    SiteListed {
        hosts: Vec<(HostId, Listing)>,
        queues: Vec<Queue>,
    },
    HoldSubmitted {
        attempt: AttemptId,
        result: Result<Name, SubmitFailure>,
    },
    HoldEnded {
        attempt: AttemptId,
        end: HoldEnd,
    },
    /// Every placeholder of these owners that the scheduler knew at some time after `asked`.
    Polled {
        asked: Time,
        owners: Vec<Name>,
        holds: Vec<Sighting>,
    },
    InnerSubmitted {
        attempt: AttemptId,
        id: Name,
    },
    /// The inner job was refused.
    InnerLost {
        attempt: AttemptId,
        reason: String,
    },
    /// Also if it was requeued.
    InnerEnded {
        attempt: AttemptId,
        end: HoldEnd,
    },
    /// The payload may yet wait a long time for its files.
    InnerRuns {
        attempt: AttemptId,
    },
    Unregistered {
        attempt: AttemptId,
    },

    HostConnected(Box<HostArrival>),
    HostDisconnected(HostId),
    KeeperArrived {
        host: HostId,
        keeper: Keeper,
    },
    KeeperLeft {
        host: HostId,
        attempt: AttemptId,
    },
    VmReady {
        vm: VmId,
        address: Option<IpAddr>,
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

    Installed {
        node: NodeId,
        digest: Name,
        size_mib: u64,
        build_kept: bool,
    },
    Joined {
        node: NodeId,
    },
    Started {
        attempt: AttemptId,
    },
    Exited {
        attempt: AttemptId,
        exit: Exit,
    },
    NodeFailed {
        node: NodeId,
        reason: String,
        site_fault: bool,
    },
    Finished {
        node: NodeId,
    },
}

impl Event {
    pub(crate) fn host(&self) -> Option<HostId> {
        match self {
            Self::HostConnected(arrival) => Some(arrival.host),
            Self::HostDisconnected(host)
            | Self::Drain { host, .. }
            | Self::KeeperArrived { host, .. }
            | Self::KeeperLeft { host, .. } => Some(*host),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub enum SubmitFailure {
    Refused(String),
    QueueFull(String),
    /// It may have been submitted all the same.
    Unanswered,
}

#[derive(Clone, Debug)]
pub struct Sighting {
    /// The one that it was submitted for. Each restart makes it the next one's.
    pub attempt: AttemptId,
    pub id: Name,
    pub owner: Name,
    pub state: HoldState,
    pub restarts: u32,
    /// It may still run, for a grace time.
    pub is_preempted: bool,
    pub time_limit: Option<Duration>,
    /// Of one that has exited.
    pub exit_code: Option<u8>,
}

#[derive(Clone, Debug)]
pub enum HoldState {
    Pending { reason: String, obstacle: Obstacle },
    Running,
    Ended(HoldEnd),
}

/// All that a host is and has when its agent connects.
#[derive(Clone, Debug)]
pub struct HostArrival {
    pub host: HostId,
    pub facts: HostFacts,
    /// Digests and sizes under the site prefix.
    pub installed: Vec<(Name, u64)>,
    /// With the tier of those that are in the pool.
    pub vms: Vec<(VmId, Option<Tier>)>,
    pub keepers: Vec<Keeper>,
}

/// A keeper that the driver has found genuine.
#[derive(Clone, Copy, Debug)]
pub struct Keeper {
    pub attempt: AttemptId,
    pub position: u32,
    pub hosts: u32,
    pub cores: u32,
}

#[derive(Clone, Debug)]
pub enum VmLoss {
    KeeperLeft,
    /// The host's kernel killed it at its job's limit.
    OutOfMemory,
    /// Destroyed as ordered, or for the reason given.
    Other(String),
}
