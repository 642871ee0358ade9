//! What lists of jobs are filtered by.

use serde::{Deserialize, Serialize};
use topcluster_api::JobState;
use topcluster_engine::Demand;
use topcluster_model::{JobId, Name};

use super::status::open_state;
use crate::jobs::Run;
use crate::{Array, Control, Job};

/// These are as in the job's or the array's status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub id: JobId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member_of: Option<JobId>,
    pub owner: Name,
    pub name: Name,
    pub state: JobState,
    /// The labels of its whole stack. A member's are left out, since its array has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applications: Vec<Name>,
    /// What an array's later members have had besides. Only this may grow.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_applications: Vec<Name>,
}

impl Listed {
    fn new(id: JobId, name: &Name, demand: &Demand, state: JobState) -> Self {
        Self {
            id,
            member_of: None,
            owner: demand.owner.clone(),
            name: name.clone(),
            state,
            applications: demand.needs.stack.iter().map(|app| app.label.clone()).collect(),
            other_applications: Vec::new(),
        }
    }
}

impl Job {
    pub fn listed_as(&self, state: JobState) -> Listed {
        let mut listed = Listed::new(self.id, &self.name, &self.demand, state);
        listed.applications.retain(|_| self.array.is_none());
        Listed { member_of: self.array, ..listed }
    }
}

impl Array {
    pub fn listed_as(&self, state: JobState) -> Listed {
        let other_applications = self.other_applications.clone();
        Listed { other_applications, ..Listed::new(self.id, &self.name, &self.demand, state) }
    }
}

impl Control {
    /// Finds what is open, but not a member that has yet to have its first turn.
    pub fn listed(&self, id: JobId) -> Option<Listed> {
        if let Some(job) = self.job(id) {
            let marks = self.allocation_of(job).map(|it| it.marks).unwrap_or_default();
            let state = job.is_checkpointed().then_some(JobState::Checkpointed);
            return Some(job.listed_as(state.unwrap_or(open_state(marks))));
        }
        let array = self.array_with(id)?;
        if array.record.id != id {
            return Some(array.reruns.get(&id)?.listed_as(JobState::Queued));
        }
        Some(array.record.listed_as(open_state(Run::started_at(array.record.started).marks)))
    }

    /// All that [`Self::listed`] finds, in the order of arrival.
    pub fn all_listed(&self) -> impl Iterator<Item = Listed> {
        let reruns = self.arrays.values().flat_map(|array| array.reruns.keys());
        let mut ids = Vec::from_iter(self.jobs.keys().chain(self.arrays.keys()).chain(reruns));
        ids.sort_unstable_by_key(|id| id.number());
        ids.into_iter().filter_map(|id| self.listed(*id))
    }
}
