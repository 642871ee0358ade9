//! The cores that one placeholder gets from the scheduler, from its submission to their release.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_model::{AttemptId, Exit, FixedImage, ImageKey, JobEnd, Name, RunMode, SaveId};

use crate::checkpoint::{Checkpoint, Saves};
use crate::hosts::Eligibility;
use crate::node::Step;
use crate::{Demand, HostChoice, HostId, HostSet, Locality, Node, Place, Time};

/// An allocation is named after the attempt that asked for it, and hosts and the scheduler know it
/// by that name. It keeps the name while later members of an array run in it.
pub type AllocationId = AttemptId;

#[derive(Clone, Debug)]
pub struct Request {
    pub id: AllocationId,
    pub demand: Arc<Demand>,
    /// An earlier attempt has waited its turn, so this one goes first.
    pub urgent: bool,
    /// The padding that the scheduler would not grant an earlier attempt.
    pub unpadded: Padding,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allocation {
    pub id: AllocationId,
    pub demand: Arc<Demand>,
    pub(crate) urgent: bool,
    pub unpadded: Padding,
    pub state: AllocationState,
    /// When the state began.
    pub since: Time,
    /// How many answers the state still waits for.
    pub(crate) awaited: usize,
    pub placeholder: Placeholder,
    /// The scheduler's id for the job that runs the payload on `registered` nodes.
    pub inner_job: Option<Name>,
    /// By the keepers' positions. It is empty until the first keeper arrives.
    pub(crate) shares: Vec<Option<KeeperCores>>,
    pub nodes: Vec<Node>,
    /// What the name of the job's own image stands for, once that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<FixedImage>,
    /// How far a host has got with that image.
    #[serde(skip)]
    pub progress: Option<String>,
    pub mode: RunMode,
    pub marks: StepTimes,
    /// Why the placeholder was last steered to some hosts, if latency had a part in that.
    pub locality: Option<Locality>,
    /// Whether any node was told to join the scheduler.
    pub(crate) enrolled: bool,
    /// Whether the payload may have started, even if no node has said so.
    pub launched: bool,
    /// It was open in a backup that has been restored, and nothing shows yet what became of it.
    pub in_doubt: bool,
    /// Present if the placeholder is the user's own job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Box<Adopted>>,
    /// Present if the job is resumable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saves: Option<Box<Saves>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Adopted {
    /// The hosts and their cores, as the scheduler has them. A job that was requeued in order to be
    /// resumed has none until it starts again.
    pub hosts: Vec<(HostId, u32)>,
    /// The command that was told to start the keepers.
    pub caller: u64,
    /// Such a job waits for its owner's word.
    #[serde(default)]
    pub is_held: bool,
    /// We have held it in the scheduler, and so may release it.
    #[serde(default)]
    pub was_held: bool,
}

/// The `lifecycle` module shows how these follow each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AllocationState {
    /// The placeholder waits in the scheduler, or its keepers are arriving.
    Pending(#[serde(skip)] Pending),
    /// The nodes get their VMs and applications.
    Preparing,
    /// The VMs of a `registered` image join the scheduler.
    Joining,
    Launching,
    Running {
        /// A node's failure, while the scheduler is asked whether it ended the inner job itself.
        failure: Option<NodeFailure>,
    },
    Releasing {
        stage: ReleaseStage,
        ending: Ending,
    },
}

/// The order in which it is safe to give things back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReleaseStage {
    /// The payload's processes end.
    Finishing,
    /// The scheduler forgets the VMs that joined it.
    Unregistering,
    /// The VMs go into the pool, or are destroyed.
    Shelving,
    /// The keepers exit, which frees the cores.
    Dismissing,
}

#[derive(Clone, Debug, Default)]
pub struct Pending {
    /// The scheduler's reason for not starting the placeholder.
    pub reason: Option<String>,
    /// That reason is something other than a lack of cores, so free ones will not start it.
    pub(crate) is_obstructed: bool,
    /// The hosts among which it was last steered.
    pub(crate) eligibility: Option<Arc<Eligibility>>,
    /// What the scheduler was last told.
    pub(crate) hosts: Option<HostChoice>,
    /// Whether that holds whichever cores are free.
    pub(crate) is_indifferent: bool,
    /// The qualified hosts that the placeholder last waited for.
    pub(crate) kept_to: Option<Arc<HostSet>>,
    pub(crate) passed_over: Option<PassedOver>,
}

/// When a placeholder first passed over hosts that would have run its job in VMs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PassedOver {
    pub(crate) first: Time,
    pub(crate) place: usize,
    /// How long nodes or cores have been idle in all, up to `counted`, since it reached that place in
    /// the queue. Before, those hosts were for the jobs ahead.
    pub(crate) idled: Duration,
    pub(crate) counted: Time,
    /// How many have been idle since then.
    pub(crate) idle_units: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeFailure {
    pub(crate) rank: u32,
    pub(crate) reason: String,
    pub(crate) at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited(Exit),
    /// The allocation was only to prepare its nodes, and has done so.
    Prepared,
    Cancelled,
    /// All of its VMs are saved, and none has run since.
    Checkpointed,
    /// The job's own failure, which another attempt would repeat.
    Failed(String),
    /// The site's failure.
    Fault(String),
    /// The placeholder was given up before anything ran.
    Withdrawn,
    /// The scheduler starts the placeholder again, as the allocation of the next attempt.
    Requeued,
    /// A keeper has left. The scheduler's reason replaces this before the allocation ends.
    PlaceholderLost,
}

/// When each step was complete on all nodes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StepTimes {
    pub bound: Option<Time>,
    pub obtained: Option<Time>,
    pub deployed: Option<Time>,
    pub started: Option<Time>,
    pub stopped: Option<Time>,
}

/// Which of a placeholder's requests go beyond the job's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Padding {
    pub time: bool,
    pub memory: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Placeholder {
    /// The scheduler's id for it, once that is known.
    pub id: Option<Name>,
    /// Somebody has changed its time limit, which then takes the place of the job's own.
    pub retimed: bool,
    pub(crate) submission: SubmitState,
    pub(crate) memory_mib: Option<u64>,
    pub(crate) wall_time: Option<Duration>,
    /// How often the scheduler had requeued it before this allocation.
    pub(crate) restarts: u32,
    /// How many of those a resumable job's scheduler has forgotten, by losing its latest state.
    pub(crate) lost_restarts: u32,
    pub(crate) cancelling: bool,
    pub(crate) end: Option<JobEnd>,
    /// The scheduler has pre-empted or requeued it without our asking.
    pub(crate) was_taken_away: bool,
    /// The scheduler's, which counts only for an adopted job.
    pub(crate) exit_code: Option<u8>,
    /// The payload has exited, and may have had the placeholder requeued just before.
    #[serde(skip)]
    pub(crate) unconfirmed: bool,
}

impl Placeholder {
    /// As the scheduler counts them.
    pub(crate) fn known_restarts(&self) -> u32 {
        self.restarts.saturating_sub(self.lost_restarts)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SubmitState {
    /// The scheduler is known not to have the placeholder.
    Unsent,
    #[default]
    Sent,
    /// If a poll that was asked after this time does not list the placeholder, it does not exist.
    Settled(Time),
}

/// The cores that one keeper has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct KeeperCores {
    pub(crate) host: HostId,
    pub(crate) cores: u32,
    /// Whether the keeper is still there.
    pub(crate) kept: bool,
    pub(crate) first_rank: u32,
    pub(crate) ranks: u32,
}

impl Allocation {
    pub(crate) fn new(Request { id, demand, urgent, unpadded }: Request, now: Time) -> Self {
        Self {
            id,
            saves: demand.resumable.as_ref().map(|_| Box::default()),
            demand,
            urgent,
            unpadded,
            state: AllocationState::Pending(Pending::default()),
            since: now,
            awaited: 0,
            placeholder: Placeholder::default(),
            inner_job: None,
            shares: Vec::new(),
            nodes: Vec::new(),
            mode: RunMode::Direct,
            marks: StepTimes::default(),
            locality: None,
            enrolled: false,
            launched: false,
            in_doubt: false,
            image: None,
            progress: None,
            adopted: None,
        }
    }

    /// The allocation for which the placeholder was submitted, and whose mark and token it has.
    pub fn submitted_as(&self) -> AllocationId {
        AttemptId { number: self.id.number - self.placeholder.restarts, ..self.id }
    }

    /// Present once all of its VMs are saved.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        let saves = self.saves.as_ref().filter(|saves| saves.is_complete())?;
        Some(Checkpoint {
            save: SaveId { attempt: self.id.number, round: saves.round },
            cause: saves.cause.unwrap_or_default(),
            vms: saves.sizes.iter().copied().zip(saves.saved.values().cloned()).collect(),
            hosts: saves.hosts.clone(),
            image: self.image.clone(),
            is_outdated: saves.is_outdated,
        })
    }

    pub(crate) fn is_saved(&self) -> bool {
        self.saves.as_ref().is_some_and(|saves| saves.is_complete())
    }

    /// Whether the scheduler has ended it for another job's sake, or at somebody's word.
    pub fn was_taken_away(&self) -> bool {
        self.placeholder.was_taken_away
    }

    /// Whether a later start than its own has this count of restarts in the scheduler.
    pub fn is_older_than(&self, restarts: u32) -> bool {
        restarts.saturating_add(self.placeholder.lost_restarts) > self.placeholder.restarts
    }

    /// Whether the user's own job waits in the scheduler's queue again.
    pub fn will_restart(&self) -> bool {
        self.adopted.is_some()
            && self.placeholder.end == Some(JobEnd::Requeued)
            && !self.placeholder.cancelling
    }

    /// Whether the user's own job must stay in the scheduler, for its checkpoint's sake.
    pub(crate) fn is_to_requeue(&self) -> bool {
        let has_checkpoint = self.is_saved() || self.demand.checkpoint().is_some();
        let may_go_on = match self.ending() {
            Some(Ending::Checkpointed | Ending::Fault(_) | Ending::PlaceholderLost) => true,
            Some(Ending::Failed(_)) => !self.launched,
            _ => false,
        };
        self.adopted.is_some() && has_checkpoint && may_go_on && !self.placeholder.cancelling
    }

    /// Its keepers stay meanwhile, or the job's script would end it.
    pub(crate) fn awaits_requeue(&self) -> bool {
        self.is_at(ReleaseStage::Dismissing)
            && self.placeholder.end.is_none()
            && self.is_to_requeue()
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.state, AllocationState::Pending(_))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, AllocationState::Running { .. })
    }

    pub(crate) fn image_key(&self) -> Option<ImageKey> {
        let named = || FixedImage::named_by(self.demand.needs.image.as_ref()?);
        Some(self.image.clone().or_else(named)?.key(&self.demand.owner))
    }

    pub fn ending(&self) -> Option<&Ending> {
        match &self.state {
            AllocationState::Releasing { ending, .. } => Some(ending),
            _ => None,
        }
    }

    /// Whether the scheduler gave it hosts, and so had let it past its dependencies.
    pub fn had_hosts(&self) -> bool {
        !self.shares.is_empty()
    }

    /// Whether the placeholder may not start on hosts that would run the job in VMs.
    pub fn waits_for_qualified_hosts(&self) -> bool {
        matches!(&self.state, AllocationState::Pending(Pending { hosts: Some(hosts), kept_to, .. })
            if kept_to.as_ref() == Some(&hosts.allowed))
    }

    pub fn place(&self, rank: u32) -> Place {
        let node = &self.nodes[rank as usize];
        Place { node: self.id.node(rank), host: node.host, vm: node.vm }
    }

    pub fn ranks(&self) -> Range<u32> {
        0..self.nodes.len() as u32
    }

    pub(crate) fn is_at(&self, wanted: ReleaseStage) -> bool {
        matches!(self.state, AllocationState::Releasing { stage, .. } if stage == wanted)
    }

    pub(crate) fn pending(&self) -> Option<&Pending> {
        match &self.state {
            AllocationState::Pending(pending) => Some(pending),
            _ => None,
        }
    }

    pub(crate) fn pending_mut(&mut self) -> Option<&mut Pending> {
        match &mut self.state {
            AllocationState::Pending(pending) => Some(pending),
            _ => None,
        }
    }

    /// Changes the ending of an allocation that is being released.
    pub(crate) fn correct_ending(&mut self, correct: Ending) {
        if let AllocationState::Releasing { ending, .. } = &mut self.state {
            *ending = correct;
        }
    }

    /// Whether only the scheduler can tell that the allocation is over, or why.
    pub(crate) fn awaits_scheduler(&self) -> bool {
        let Placeholder { submission, unconfirmed, end, .. } = self.placeholder;
        if self.adopted.is_some() {
            let is_open =
                matches!(self.ending(), Some(Ending::Exited(_) | Ending::PlaceholderLost));
            return end.is_none() && (is_open || self.is_to_requeue());
        }
        let never_bound = self.marks.bound.is_none() && submission != SubmitState::Unsent;
        let is_unexplained = unconfirmed || self.ending() == Some(&Ending::PlaceholderLost);
        end.is_none() && (never_bound || is_unexplained)
    }

    pub(crate) fn node_mut(&mut self, rank: u32) -> &mut Node {
        &mut self.nodes[rank as usize]
    }

    pub(crate) fn step(&self, rank: u32) -> Option<&Step> {
        self.nodes.get(rank as usize).map(|node| &node.step)
    }

    /// Counts a node's answer, if the node is at the step that it answers.
    pub(crate) fn answered(&mut self, rank: u32, step: &Step, next: Step) {
        if self.step(rank) == Some(step) {
            self.node_mut(rank).step = next;
            self.awaited -= 1;
        }
    }

    pub fn has_keepers(&self) -> bool {
        self.kept_shares().next().is_some()
    }

    pub(crate) fn kept_shares(&self) -> impl Iterator<Item = &KeeperCores> {
        self.shares.iter().flatten().filter(|share| share.kept)
    }
}

impl KeeperCores {
    /// The ranks of the nodes on these cores.
    pub(crate) fn ranks(&self) -> Range<u32> {
        self.first_rank..self.first_rank + self.ranks
    }
}

impl Ending {
    /// `EX_TEMPFAIL`.
    pub(crate) const TRY_AGAIN: u8 = 75;

    /// How the placeholder exits.
    pub fn exit(&self) -> Exit {
        match self {
            Self::Exited(exit) => *exit,
            Self::Prepared | Self::Checkpointed => Exit::Code(0),
            Self::Failed(_) => Exit::Code(1),
            Self::Cancelled => Exit::Code(143),
            Self::Fault(_) | Self::Withdrawn | Self::Requeued | Self::PlaceholderLost => {
                Exit::Code(Self::TRY_AGAIN)
            }
        }
    }
}
