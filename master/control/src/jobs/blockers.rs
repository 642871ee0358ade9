//! What keeps a job or an array out of the queue: other jobs, a hold, or a restored backup.

use std::fmt;

use serde::{Deserialize, Serialize};
use topcluster_api::JobState;
use topcluster_model::{Condition, Dependency, JobId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Blockers {
    pub(crate) held: bool,
    /// The job was open in a backup that has been restored, and may have run since.
    pub(crate) restored: bool,
    /// All of these must be met.
    pub(crate) after: Vec<Dependency>,
    /// One of these is enough.
    pub(crate) after_any: Vec<Dependency>,
    /// The job also waits for its owner's earlier jobs of the same name, one at a time.
    pub(crate) singleton: bool,
    /// Those of `after_any` that can no longer be met, unless their jobs are rerun.
    pub(crate) missed: Vec<Dependency>,
    /// The job whose failure has ended this one.
    pub(crate) failed_by: Option<JobId>,
}

/// As much of a job's life as others can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Started,
    Completed,
    /// It has failed, was cancelled, or is no longer on record.
    Failed,
}

impl Progress {
    pub fn ended_in(state: JobState) -> Self {
        if state == JobState::Completed { Self::Completed } else { Self::Failed }
    }

    /// Absent while the condition may still go either way.
    fn meets(self, condition: Condition) -> Option<bool> {
        match condition {
            Condition::Started => Some(true),
            _ if self == Self::Started => None,
            Condition::Ended => Some(true),
            Condition::Completed | Condition::Corresponds => Some(self == Self::Completed),
            Condition::Failed => Some(self == Self::Failed),
        }
    }
}

impl Blockers {
    pub(crate) fn is_empty(&self) -> bool {
        !self.held && !self.restored && self.awaited().next().is_none()
    }

    pub(crate) fn awaited(&self) -> impl Iterator<Item = JobId> {
        self.after.iter().chain(&self.after_any).map(|dependency| dependency.job)
    }

    pub(crate) fn awaits_start(&self) -> bool {
        self.after.iter().chain(&self.after_any).any(|it| it.condition == Condition::Started)
    }

    /// Drops the dependencies that this settles. Returns false if the rest can never be met.
    pub(crate) fn hear(&mut self, job: JobId, progress: Progress) -> bool {
        let met = |it: &Dependency| progress.meets(it.condition).filter(|_| it.job == job);
        if self.after.iter().any(|it| met(it) == Some(false))
            || !self.after_any.is_empty() && self.after_any.iter().all(|it| met(it) == Some(false))
        {
            return false;
        }
        if self.after_any.iter().any(|it| met(it) == Some(true)) {
            self.after_any.clear();
            self.missed.clear();
        }
        self.after.retain(|it| met(it).is_none());
        self.missed.extend(self.after_any.extract_if(.., |it| met(it).is_some()));
        true
    }

    /// The jobs of which a rerun would give this one another chance.
    pub(crate) fn failed_dependencies(&self) -> impl Iterator<Item = JobId> {
        let missed = self.missed.iter().filter(|_| self.failed_by.is_some());
        missed.map(|dependency| dependency.job).chain(self.failed_by)
    }

    /// For a rerun, which waits for whatever had not been met.
    pub(crate) fn renew(&mut self) {
        self.after_any.append(&mut self.missed);
        (self.restored, self.failed_by) = (false, None);
    }
}

impl fmt::Display for Blockers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &Vec::from_iter(self.awaited())[..] {
            _ if self.restored => f.write_str(
                "held until it is released: the site was restored from a backup, and it may have run since",
            ),
            _ if self.held => f.write_str("held until it is released"),
            [] => f.write_str("its sweep is held"),
            [only] => write!(f, "waiting for job {only}"),
            [first, rest @ ..] => write!(f, "waiting for job {first} and {} more", rest.len()),
        }
    }
}
