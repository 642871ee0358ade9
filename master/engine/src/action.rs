//! What the engine asks of its driver. Each may be repeated, and one for a host that is not
//! connected may be dropped: the engine asks again when the host returns.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::{AttemptId, Exit, NodeId, Tier, VmId};

use crate::{BuildKey, HostChoice, HostId, Job, Name, Time, VmKind};

#[derive(Clone, Debug)]
pub enum Action {
    /// Answer with `HoldSubmitted`. Never repeated.
    SubmitHold {
        attempt: AttemptId,
        plan: HoldPlan,
    },
    ReviseHold {
        attempt: AttemptId,
        id: Name,
        hosts: HostChoice,
    },
    CancelHold {
        attempt: AttemptId,
        id: Name,
    },
    RequeueHold {
        attempt: AttemptId,
        id: Name,
    },
    /// Ends a running hold at `end`, unless somebody has changed its time limit from `padded`.
    TrimHold {
        attempt: AttemptId,
        id: Name,
        padded: Duration,
        end: Time,
    },
    /// Answer with `Polled`.
    Poll(Vec<Watch>),
    /// Answer with `SiteListed`.
    ListSite,
    /// Answer with `InnerSubmitted` or `InnerLost`.
    SubmitInner {
        attempt: AttemptId,
    },
    /// Answer with `Unregistered`.
    Unregister {
        attempt: AttemptId,
        vms: Vec<VmId>,
    },

    /// Create a VM of this kind, or without one resume it. Answer with `VmReady` or `VmGone`.
    Obtain {
        host: HostId,
        node: NodeId,
        vm: VmId,
        create: Option<VmKind>,
    },
    /// Answer with `VmShelved` or `VmGone`.
    Shelve {
        host: HostId,
        vm: VmId,
        tier: Tier,
    },
    /// Answer with `VmGone`.
    Destroy {
        host: HostId,
        vm: VmId,
    },
    /// Answer with `KeeperLeft`.
    Dismiss {
        host: HostId,
        attempt: AttemptId,
        exit: Exit,
    },

    /// Answer with `Installed` or `NodeFailed`.
    Install {
        place: Place,
        order: InstallOrder,
    },
    /// Answer with `Joined` or `NodeFailed`.
    Join(Place),
    /// Rank 0 answers with `Started` and then `Exited`; any node may with `NodeFailed`.
    Launch(Place),
    /// Answer with `Finished`.
    Finish(Place),

    /// The job has ended, and the engine has forgotten it.
    Concluded(Box<Job>),
}

/// An owner whose placeholders matter to us.
#[derive(Clone, Debug)]
pub struct Watch {
    pub owner: Name,
    /// The marks and ids of those whose end we have yet to learn.
    pub holds: Vec<(AttemptId, Name)>,
}

/// A node and the way to it.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub node: NodeId,
    pub host: HostId,
    pub vm: Option<VmId>,
}

/// What a hold asks for beyond the job's own shape and queue.
#[derive(Clone, Debug)]
pub struct HoldPlan {
    /// Per node or per core, as the job's own.
    pub memory_mib: Option<u64>,
    pub wall_time: Option<Duration>,
    pub hosts: HostChoice,
    /// An earlier attempt has waited its turn.
    pub urgent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstallOrder {
    /// Into the job's stack.
    pub index: usize,
    pub method: InstallMethod,
    pub build: BuildKey,
    /// Digests to remove first.
    pub evict: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InstallMethod {
    Build,
    BuildAndKeep,
    Unpack,
}
