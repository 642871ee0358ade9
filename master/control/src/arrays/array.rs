//! An array's record, and what the master keeps beside it while the array is open.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topcluster_api::JobState as Status;
use topcluster_engine::{App, Demand, Padding, Time};
use topcluster_jsdl::Document;
use topcluster_model::{FixedImage, JobId, Name};

use crate::applications::{Offer, StoredOffer};
use crate::jobs::{Blockers, End, Run};
use crate::{Job, JobState, Outcome};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Array {
    pub id: JobId,
    pub name: Name,
    /// The first member's.
    pub demand: Arc<Demand>,
    pub count: u64,
    pub(crate) max_running: usize,
    pub(crate) submitted: Time,
    pub(crate) started: Option<Time>,
    pub(crate) state: ArrayState,
    /// They keep back the members that have not started, whatever the state.
    pub(crate) blockers: Blockers,
    /// So many members from the first on have had their turn.
    pub made: u64,
    /// How many of those could not be admitted.
    pub(crate) invalid: u64,
    pub(crate) completed: u64,
    pub(crate) failed: u64,
    pub(crate) cancelled: u64,
    pub(crate) handle: Option<Handle>,
    /// What the members are told is the array's id in the scheduler.
    pub scheduler_id: Option<Name>,
    /// What the names of its members' own images were found to stand for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) images: Vec<FixedImage>,
    /// The labels of what the members made so far use, and the first does not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) other_applications: Vec<Name>,
    /// The admin who has stopped it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cancelled_by: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ArrayState {
    Open,
    /// The unmade members have been given up, and the array waits for the others to end.
    Stopped {
        outcome: Outcome,
        at: Time,
    },
    Ended {
        outcome: Outcome,
        at: Time,
    },
}

/// The placeholder whose only purpose is to give the array an id in the scheduler.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Handle {
    pub(crate) attempt: u32,
    pub(crate) is_submitted: bool,
    pub(crate) unpadded: Padding,
}

/// A job whose members this array's members wait for, index by index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Counterparts {
    pub(crate) job: JobId,
    pub(crate) indices: Option<topcluster_jsdl::Array>,
}

/// What an array was accepted with.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ArrayTerms {
    pub(crate) offer: StoredOffer,
    pub(crate) counterparts: Vec<Counterparts>,
}

impl ArrayTerms {
    /// The hashes of the templates that were on offer.
    pub fn bundles(&self) -> &[String] {
        &self.offer.hashes
    }
}

pub(crate) struct OpenArray {
    pub(crate) record: Array,
    /// Absent if it could not be read after a restart, and then the array is stopped.
    pub(crate) document: Option<Arc<Document>>,
    /// The applications as they were at the array's acceptance, which is what all members get.
    pub(crate) offer: Arc<Offer>,
    pub(crate) counterparts: Vec<Counterparts>,
    /// The members that have been made, and have not ended.
    pub(crate) members: BTreeSet<JobId>,
    /// The unmade members that have been cancelled one by one.
    pub(crate) cancelled: BTreeSet<JobId>,
    /// The members that are rerun, until they are made again. They go before the unmade ones.
    pub(crate) reruns: BTreeMap<JobId, Job>,
}

impl Array {
    pub fn members(&self) -> Range<JobId> {
        self.member(0)..self.member(self.count)
    }

    pub(crate) fn member(&self, place: u64) -> JobId {
        JobId(self.id.0 + 1 + place)
    }

    pub(crate) fn place_of(&self, member: JobId) -> u64 {
        member.0 - self.member(0).0
    }

    pub(crate) fn unmade(&self) -> Range<JobId> {
        self.member(self.made)..self.member(self.count)
    }

    pub(crate) fn is_unmade(&self, id: JobId) -> bool {
        self.unmade().contains(&id)
    }

    pub(crate) fn note_applications(&mut self, member: &Demand) {
        for App { label, .. } in &member.needs.stack {
            let is_firsts = self.demand.needs.stack.iter().any(|app| app.label == *label);
            if !is_firsts && !self.other_applications.contains(label) {
                self.other_applications.push(label.clone());
            }
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, ArrayState::Open)
    }

    /// How and when the array ended.
    pub fn end(&self) -> Option<(&Outcome, Time)> {
        match &self.state {
            ArrayState::Ended { outcome, at } => Some((outcome, *at)),
            _ => None,
        }
    }

    pub fn failed_dependencies(&self) -> Vec<JobId> {
        self.blockers.failed_dependencies().collect()
    }

    /// How the array ended, or will once its open members have.
    pub(crate) fn outcome(&self) -> Option<&Outcome> {
        match &self.state {
            ArrayState::Open => None,
            ArrayState::Stopped { outcome, .. } | ArrayState::Ended { outcome, .. } => {
                Some(outcome)
            }
        }
    }

    /// The state of a member that has yet to be made.
    fn waiting(&self) -> JobState {
        if self.blockers.is_empty() { JobState::Queued } else { JobState::Blocked(Box::default()) }
    }

    /// What users see of a member that has not been made.
    pub fn unmade_member(&self, id: JobId) -> Option<Job> {
        let state = match self.state {
            _ if !self.is_unmade(id) => return None,
            ArrayState::Open => self.waiting(),
            ArrayState::Stopped { at, .. } | ArrayState::Ended { at, .. } => {
                JobState::Ended(Box::new(End {
                    outcome: Outcome::Cancelled,
                    at,
                    run: Run::default(),
                    blockers: None,
                }))
            }
        };
        let job = Job::new(id, self.name.clone(), self.demand.clone(), self.submitted);
        Some(Job { array: Some(self.id), state, cancelled_by: self.cancelled_by.clone(), ..job })
    }
}

impl OpenArray {
    pub(crate) fn new(
        record: Array,
        document: Option<Arc<Document>>,
        offer: Arc<Offer>,
        counterparts: Vec<Counterparts>,
    ) -> Self {
        let (members, cancelled, reruns) = Default::default();
        Self { record, document, offer, counterparts, members, cancelled, reruns }
    }

    /// A member that waits to be made, for the first time or again, or was given up with the rest.
    pub(crate) fn unmade_member(&self, id: JobId) -> Option<Job> {
        match self.reruns.get(&id) {
            Some(member) => Some(Job { state: self.record.waiting(), ..member.clone() }),
            None => self.record.unmade_member(id).filter(|_| !self.cancelled.contains(&id)),
        }
    }

    pub(crate) fn terms(&self) -> ArrayTerms {
        ArrayTerms { offer: self.offer.stored(), counterparts: self.counterparts.clone() }
    }

    pub(crate) fn will_make(&self, id: JobId) -> bool {
        self.record.is_open() && self.record.is_unmade(id) && !self.cancelled.contains(&id)
            || self.reruns.contains_key(&id)
    }

    /// Whether a member has neither had its turn nor been cancelled alone.
    pub(crate) fn has_unmade(&self) -> bool {
        let Array { made, count, .. } = self.record;
        made + (self.cancelled.len() as u64) < count
    }

    pub(crate) fn will_make_more(&self) -> bool {
        self.record.is_open() && self.has_unmade() || !self.reruns.is_empty()
    }

    pub(crate) fn has_work(&self) -> bool {
        self.will_make_more() || !self.members.is_empty()
    }

    pub(crate) fn member_ended(&mut self, id: JobId, outcome: &Outcome) {
        self.members.remove(&id);
        *match outcome.state() {
            Status::Completed => &mut self.record.completed,
            Status::Cancelled => &mut self.record.cancelled,
            _ => &mut self.record.failed,
        } += 1;
    }
}
