//! What a user asked for, with one id and one outcome.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topcluster_api::{self as api, Seconds};
use topcluster_engine::{
    Allocation, AllocationId, Demand, Locality, Node, Padding, StepTimes, Time,
};
use topcluster_model::{AttemptId, Exit, FixedImage, JobId, Name, RunMode};

use super::Blockers;
use crate::checkpoints::{EarlierUsage, History};
use crate::sizing::Forecast;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub name: Name,
    pub demand: Arc<Demand>,
    pub submitted: Time,
    /// The array of which it is a member.
    pub array: Option<JobId>,
    pub(crate) forecast: Option<Box<Forecast>>,
    pub state: JobState,
    /// The current attempt's number, which also grows when a placeholder is withdrawn.
    pub(crate) attempt: u32,
    /// Why earlier attempts were given up.
    pub faults: Vec<String>,
    /// How many of the faults were the scheduler's own requeues, which it limits itself.
    pub requeues: usize,
    /// The padding that the scheduler would not grant.
    pub unpadded: Padding,
    /// The scheduler gave hosts to an earlier attempt, and so had let it past its dependencies.
    pub was_started: bool,
    /// Present if the job has ended before, and was rerun.
    pub(crate) earlier: Option<Box<Earlier>>,
    /// What the name of its own image was found to stand for, if a host had to find that out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) image: Option<Box<FixedImage>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) checkpoints: Option<Box<History>>,
    /// The admin who has cancelled it. It may still have ended in another way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cancelled_by: Option<Name>,
}

/// What is kept on record of who has cancelled a job or an array.
pub(crate) fn unless_owner(canceller: Option<&Name>, demand: &Demand) -> Option<Name> {
    canceller.filter(|name| **name != demand.owner).cloned()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Earlier {
    /// Before all of its reruns together.
    pub(crate) attempts: usize,
    pub(crate) outcome: Outcome,
}

/// The `jobs` module shows how these follow each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    /// A member may be blocked by nothing but its array.
    Blocked(Box<Blockers>),
    /// The job's request waits in the engine for its turn to go to the scheduler.
    Queued,
    Allocated(Allocated),
    Ended(Box<End>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Allocated {
    pub allocation: AllocationId,
    /// Absent if the allocation was asked for on this job's behalf.
    pub(crate) handover: Option<Handover>,
    /// The node has been told that no member follows this one.
    pub(crate) is_last: bool,
    /// The record is from a backup, and the allocation may have been handed over since.
    #[serde(default)]
    pub(crate) may_be_outdated: bool,
}

/// How a member came to run in the allocation of an earlier one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Handover {
    pub(crate) from: JobId,
    pub(crate) at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub outcome: Outcome,
    pub at: Time,
    pub run: Run,
    /// What the job still waited for, and a rerun would.
    pub(crate) blockers: Option<Box<Blockers>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Exited(Exit),
    /// A job that only prepares nodes has done so.
    Prepared,
    Cancelled,
    Failed(String),
}

/// Where and when a job's last attempt ran.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub placeholder: Option<Name>,
    pub inner_job: Option<Name>,
    pub is_registered: bool,
    pub nodes: Vec<Node>,
    pub marks: StepTimes,
    pub locality: Option<Locality>,
    /// A backup was restored, and only the scheduler's record tells how the attempt ended.
    pub in_doubt: bool,
}

impl Job {
    pub(crate) fn new(id: JobId, name: Name, demand: Arc<Demand>, submitted: Time) -> Self {
        Self {
            id,
            name,
            demand,
            submitted,
            array: None,
            forecast: None,
            state: JobState::Blocked(Box::default()),
            attempt: 1,
            faults: Vec::new(),
            requeues: 0,
            unpadded: Padding::default(),
            was_started: false,
            earlier: None,
            image: None,
            checkpoints: None,
            cancelled_by: None,
        }
    }

    /// A job that has ended, as it is when it has been submitted again at this time.
    pub(crate) fn again(self, now: Time) -> Self {
        let attempts = self.attempts();
        let JobState::Ended(end) = self.state else { return self };
        let End { outcome, run, blockers, .. } = *end;
        let attempts = attempts - usize::from(run.placeholder.is_none());
        let mut blockers = blockers.unwrap_or_default();
        blockers.renew();
        Self {
            array: self.array,
            forecast: self.forecast,
            image: self.image.filter(|image| FixedImage::named_by(&image.source).is_some()),
            state: JobState::Blocked(blockers),
            // Hosts refuse a number that they have seen replaced, and the earlier logs keep theirs.
            attempt: self.attempt + 1,
            was_started: self.was_started || run.marks.bound.is_some(),
            earlier: Some(Box::new(Earlier { attempts, outcome })),
            ..Self::new(self.id, self.name, self.demand, now)
        }
    }

    /// A node tells members apart by their ids, so one that is rerun must not come back to an
    /// allocation in which it may have run. `bound` is when the allocation got its hosts.
    pub(crate) fn may_take_over(&self, bound: Time) -> bool {
        self.earlier.is_none() || self.submitted < bound
    }

    pub(crate) fn attempts_before_rerun(&self) -> usize {
        self.earlier.as_ref().map_or(0, |earlier| earlier.attempts)
    }

    /// The attempt under which the job's output and files are kept.
    pub fn output_attempt(&self) -> AttemptId {
        AttemptId {
            job: self.id,
            number: self.checkpoints.as_ref().map_or(self.attempt, |it| it.first_attempt),
        }
    }

    pub fn checkpoints(&self) -> u32 {
        self.checkpoints.as_ref().map_or(0, |history| history.count)
    }

    /// How long it ran in the allocations before its latest.
    pub fn earlier_run_time(&self) -> std::time::Duration {
        self.checkpoints.as_ref().map(|history| history.used).unwrap_or_default()
    }

    pub fn earlier_usage(&self) -> Option<EarlierUsage> {
        self.checkpoints.as_ref().map(|history| history.usage())
    }

    /// Whether it waits for `resume`.
    pub fn is_checkpointed(&self) -> bool {
        self.checkpoints.as_ref().is_some_and(|history| history.held.is_some())
    }

    pub fn attempt(&self) -> AttemptId {
        AttemptId { job: self.id, number: self.attempt }
    }

    /// A placeholder that was withdrawn does not count.
    pub fn attempts(&self) -> usize {
        self.attempts_before_rerun() + self.faults.len() + 1
    }

    pub fn allocation(&self) -> Option<AllocationId> {
        match self.state {
            JobState::Allocated(allocated) => Some(allocated.allocation),
            _ => None,
        }
    }

    pub fn end(&self) -> Option<&End> {
        match &self.state {
            JobState::Ended(end) => Some(end),
            _ => None,
        }
    }

    pub fn failed_dependencies(&self) -> Vec<JobId> {
        let blockers = self.end().and_then(|end| end.blockers.as_deref());
        blockers.into_iter().flat_map(Blockers::failed_dependencies).collect()
    }

    /// The job's part of what its allocation has done.
    pub(crate) fn run_in(&self, alloc: Allocation) -> Run {
        let Allocation {
            placeholder,
            inner_job,
            mode,
            mut nodes,
            mut marks,
            locality,
            in_doubt,
            ..
        } = alloc;
        if let JobState::Allocated(Allocated { handover: Some(Handover { at, .. }), .. }) =
            self.state
        {
            marks = StepTimes { stopped: marks.stopped, ..Run::started_at(Some(at)).marks };
            for node in &mut nodes {
                (node.installed, node.millis_saved) = (Vec::new(), None);
            }
        }
        let is_registered = mode == RunMode::Registered;
        Run {
            placeholder: placeholder.id,
            inner_job,
            is_registered,
            nodes,
            marks,
            locality,
            in_doubt,
        }
    }
}

impl Allocated {
    pub(crate) fn new(allocation: AllocationId) -> Self {
        Self { allocation, handover: None, is_last: false, may_be_outdated: false }
    }
}

impl Run {
    /// A run that needed no preparation.
    pub(crate) fn started_at(time: Option<Time>) -> Self {
        let marks =
            StepTimes { bound: time, obtained: time, deployed: time, started: time, stopped: None };
        Self { marks, ..Self::default() }
    }

    pub fn scheduler_ids(&self) -> impl Iterator<Item = &Name> {
        self.placeholder.iter().chain(&self.inner_job)
    }

    /// Each phase lasts from the mark before it to its own, or else to the stop or to `now`.
    pub(crate) fn seconds(&self, submitted: Time, now: Time) -> Seconds {
        let (marks, end) = (self.marks, self.marks.stopped.unwrap_or(now));
        let between = |from: Option<Time>, to: Option<Time>| {
            from.map_or(0.0, |from| (to.unwrap_or(end) - from).as_millis() as u64 as f64 / 1000.0)
        };
        Seconds {
            queued: between(Some(submitted), marks.bound),
            obtain: between(marks.bound, marks.obtained),
            deploy: between(marks.obtained, marks.deployed),
            start: between(marks.deployed, marks.started),
            run: between(marks.started, None),
        }
    }
}

impl Outcome {
    pub fn state(&self) -> api::JobState {
        match self {
            Self::Exited(Exit::Code(0)) | Self::Prepared => api::JobState::Completed,
            Self::Cancelled => api::JobState::Cancelled,
            Self::Exited(_) | Self::Failed(_) => api::JobState::Failed,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(Exit::Code(code)) => write!(f, "exit code {code}"),
            Self::Exited(Exit::Signal(signal)) => write!(f, "killed by signal {signal}"),
            Self::Exited(Exit::TimedOut) => f.write_str("it ran past its wall time"),
            Self::Prepared => f.write_str("its nodes are prepared"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::Failed(reason) => f.write_str(reason),
        }
    }
}

impl From<&topcluster_engine::Ending> for Outcome {
    fn from(ending: &topcluster_engine::Ending) -> Self {
        use topcluster_engine::Ending;
        match ending {
            Ending::Exited(exit) => Self::Exited(*exit),
            Ending::Prepared => Self::Prepared,
            Ending::Cancelled => Self::Cancelled,
            Ending::Failed(reason) | Ending::Fault(reason) => Self::Failed(reason.clone()),
            Ending::Checkpointed => {
                Self::Failed("it has been saved, and will go on in its next allocation".into())
            }
            Ending::Withdrawn => Self::Failed("it may not start now".into()),
            Ending::Requeued => Self::Failed("the scheduler requeued it".into()),
            Ending::PlaceholderLost => Self::Failed("its placeholder has ended".into()),
        }
    }
}
