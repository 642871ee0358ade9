//! A job's record, from acceptance to its end.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::{AttemptId, Exit, HoldEnd, JobId, RunMode, VmId, VmUsage};

use crate::{Demand, HostChoice, HostId, InstallMethod, InstallOrder, Name, Place, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub demand: Demand,
    pub submitted: Time,
    /// Why earlier attempts were given up.
    pub faults: Vec<String>,
    /// It is not sent to the scheduler until it is released.
    pub withheld: bool,
    pub attempt: Attempt,
    /// How many of the faults were the scheduler's own requeues, which it limits itself.
    #[serde(default)]
    pub requeues: usize,
    /// The padding that the scheduler would not grant.
    #[serde(default)]
    pub unpadded: Padding,
    /// It was open in a backup that has been restored, and nothing has shown what became of it.
    #[serde(default)]
    pub in_doubt: bool,
    /// The scheduler gave hosts to an earlier attempt, and so had let it past its dependencies.
    #[serde(default)]
    pub was_started: bool,
}

/// Which of a hold's requests go beyond the job's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Padding {
    pub time: bool,
    pub memory: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    pub phase: Phase,
    /// When the phase began.
    pub since: Time,
    /// Set from `Finishing` on.
    pub ending: Option<Ending>,
    /// The scheduler's ids for the placeholder and, on `registered` nodes, the inner job.
    pub hold_id: Option<Name>,
    pub inner_id: Option<Name>,
    pub mode: RunMode,
    pub nodes: Vec<Node>,
    pub marks: Marks,
    /// Why its hold was last steered to some of the hosts, if latency had a part in that.
    pub locality: Option<crate::Locality>,
    pub(crate) hold: Hold,
    /// By position in the hold. Empty until the first keeper arrives.
    pub(crate) shares: Vec<Option<Share>>,
    /// How many answers the phase still waits for.
    pub(crate) open: usize,
    /// Whether any node was told to join the scheduler.
    pub(crate) enrolled: bool,
    /// Whether the payload may have started, even if we never heard so.
    pub(crate) launched: bool,
    #[serde(skip)]
    pub wait: Option<Wait>,
}

/// See the `lifecycle` module for how these follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Waiting,
    Holding,
    Preparing,
    Joining,
    Launching,
    Running,
    Finishing,
    Unregistering,
    Shelving,
    Dismissing,
    Ended,
}

/// Why a job has not started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Too few of the hosts that could run it are up.
    Hosts,
    /// The scheduler takes no more jobs from its lane, and said this.
    QueueFull(String),
    /// The scheduler's reason for leaving the hold pending.
    Scheduler(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited(Exit),
    /// A job that only prepares nodes has done so.
    Prepared,
    Cancelled,
    /// The job's own failure, which another attempt would repeat.
    Failed(String),
    /// The site's failure.
    Fault(String),
    /// A keeper left, and the scheduler has not yet said why.
    HoldLost,
    /// Its hold was given up before anything ran, and the job waits again.
    Withdrawn,
}

/// When each step of an attempt was complete on all its nodes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Marks {
    pub bound: Option<Time>,
    pub obtained: Option<Time>,
    pub deployed: Option<Time>,
    pub started: Option<Time>,
    pub stopped: Option<Time>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hold {
    pub(crate) submission: Submission,
    pub(crate) memory_mib: Option<u64>,
    pub(crate) wall_time: Option<Duration>,
    /// Somebody has changed its time limit.
    pub(crate) retimed: bool,
    /// How often the scheduler had requeued it before this attempt.
    pub(crate) restarts: u32,
    pub(crate) cancelling: bool,
    pub(crate) end: Option<HoldEnd>,
    /// The payload has exited, and may have had its hold requeued just before.
    #[serde(skip)]
    pub(crate) unconfirmed: bool,
    /// What the scheduler was last told.
    #[serde(skip)]
    pub(crate) hosts: Option<HostChoice>,
    /// The qualified hosts that it last waited for.
    #[serde(skip)]
    pub(crate) kept_to: Option<std::sync::Arc<crate::HostSet>>,
    #[serde(skip)]
    pub(crate) passed_over: Option<crate::site::PassedOver>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Submission {
    #[default]
    Unsent,
    Sent,
    /// A poll asked after this time that does not list the hold shows that it does not exist.
    Settled(Time),
}

/// The cores that one keeper holds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Share {
    pub(crate) host: HostId,
    pub(crate) cores: u32,
    pub(crate) kept: bool,
    /// The ranks of the nodes on it are `first_rank..first_rank + ranks`.
    pub(crate) first_rank: u32,
    pub(crate) ranks: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub host: HostId,
    pub cores: u32,
    pub placement: Placement,
    pub vm: Option<VmId>,
    pub image: Option<Name>,
    pub obtained: Option<Obtained>,
    /// Labels of what had to be installed for this job.
    pub installed: Vec<(Name, InstallMethod)>,
    pub usage: Option<VmUsage>,
    pub(crate) step: Step,
    /// When the step began.
    pub(crate) since: Time,
    pub(crate) reboots: u8,
}

/// Why a node is physical or virtual.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    HostQualifies,
    VirtualDemanded,
    HostRunsOtherOs,
    /// The host lacks the application, and cannot install it.
    HostLacksApp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obtained {
    Cold,
    Saved,
    Paused,
}

/// What a node was last told, or is waiting for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    Obtaining,
    /// Another node is building or removing what this one needs next.
    Blocked,
    Installing(InstallOrder),
    /// Nothing is in progress.
    Idle,
    Joining,
    Launched,
    Finishing,
    Shelving,
    Destroying,
    Released,
}

impl Attempt {
    pub(crate) fn new(id: AttemptId, now: Time) -> Self {
        Self {
            id,
            phase: Phase::Waiting,
            since: now,
            ending: None,
            hold_id: None,
            inner_id: None,
            mode: RunMode::Direct,
            nodes: Vec::new(),
            marks: Marks::default(),
            locality: None,
            hold: Hold::default(),
            shares: Vec::new(),
            open: 0,
            enrolled: false,
            launched: false,
            wait: None,
        }
    }

    /// The attempt that its placeholder was submitted for, and whose mark and token that has.
    pub fn marked(&self) -> AttemptId {
        AttemptId { number: self.id.number - self.hold.restarts, ..self.id }
    }

    /// Whether its hold's time limit has been changed, and so takes the place of the job's own.
    pub fn is_retimed(&self) -> bool {
        self.hold.retimed
    }

    pub(crate) fn place(&self, rank: u32) -> Place {
        let node = &self.nodes[rank as usize];
        Place { node: self.id.node(rank), host: node.host, vm: node.vm }
    }

    pub(crate) fn ranks(&self) -> std::ops::Range<u32> {
        0..self.nodes.len() as u32
    }

    pub(crate) fn node_mut(&mut self, rank: u32) -> &mut Node {
        &mut self.nodes[rank as usize]
    }

    pub(crate) fn step(&self, rank: u32) -> Option<&Step> {
        self.nodes.get(rank as usize).map(|node| &node.step)
    }

    pub(crate) fn kept_shares(&self) -> impl Iterator<Item = &Share> {
        self.shares.iter().flatten().filter(|share| share.kept)
    }
}

impl Node {
    pub fn is_being_obtained(&self) -> bool {
        self.step == Step::Obtaining
    }
}

impl Share {
    pub(crate) fn ranks(&self) -> std::ops::Range<u32> {
        self.first_rank..self.first_rank + self.ranks
    }
}

impl Job {
    /// One that waits.
    pub fn new(id: JobId, demand: Demand, submitted: Time) -> Self {
        let attempt = Attempt::new(AttemptId { job: id, number: 1 }, submitted);
        Self {
            id,
            demand,
            submitted,
            faults: Vec::new(),
            withheld: false,
            attempt,
            requeues: 0,
            unpadded: Padding::default(),
            in_doubt: false,
            was_started: false,
        }
    }

    /// A placeholder that never reached the scheduler does not count.
    pub fn attempts(&self) -> usize {
        self.faults.len() + 1
    }
}

impl Ending {
    /// `EX_TEMPFAIL`.
    pub(crate) const TRY_AGAIN: u8 = 75;

    /// How the placeholder exits.
    pub fn exit(&self) -> Exit {
        match self {
            Self::Exited(exit) => *exit,
            Self::Prepared => Exit::Code(0),
            Self::Failed(_) => Exit::Code(1),
            Self::Cancelled => Exit::Code(143),
            Self::Fault(_) | Self::HoldLost | Self::Withdrawn => Exit::Code(Self::TRY_AGAIN),
        }
    }
}
