//! Making an array's members from its document, one after another.

use std::sync::Arc;

use topcluster_engine::{AllocationId, Purpose, Time};
use topcluster_model::{Condition, Dependency, JobId, Name};

use super::{Counterparts, OpenArray};
use crate::admission::Admitted;
use crate::error::refused;
use crate::jobs::{Allocated, Blockers, Run, unless_owner};
use crate::{Archive, CommandError, Control, Job, JobState, Outcome, RecordKey, Submitter};

/// So many members may turn out invalid before the rest are given up.
const MAX_INVALID: u64 = 100;

#[derive(PartialEq, Eq)]
enum Turn {
    First,
    Rerun,
}

pub(super) struct NextMember {
    /// As users saw it while it waited.
    member: Job,
    pub(super) admitted: Admitted,
}

impl Control {
    /// Admits the next member, and passes over those that cannot run. `bound` is when the allocation
    /// that it would take over got its hosts.
    pub(super) fn next_member(&mut self, id: JobId, bound: Option<Time>) -> Option<NextMember> {
        loop {
            let member = self.next_rerun(id, bound).or_else(|| self.next_unmade(id))?;
            if !matches!(member.state, JobState::Queued)
                || self.over_share.contains(&member.demand.owner)
            {
                return None;
            }
            let reason = match self.admit_member(id, member.id) {
                Some(Ok(admitted)) => return Some(NextMember { member, admitted }),
                Some(Err(error)) => error.to_string(),
                None => "the stored document of its sweep cannot be read".into(),
            };
            if self.take_turn(id, member.id)? == Turn::First {
                self.count_invalid(id, member.id, &reason);
            }
            self.record_end(Box::new(member), Outcome::Failed(reason), Run::default());
        }
    }

    fn count_invalid(&mut self, id: JobId, member: JobId, reason: &str) {
        let Some(array) = self.array_mut(id) else { return };
        array.record.invalid += 1;
        if array.record.invalid == MAX_INVALID {
            let why = format!("{MAX_INVALID} members could not run; job {member}: {reason}");
            self.stop_array(id, Outcome::Failed(why), None);
        }
    }

    fn next_rerun(&self, id: JobId, bound: Option<Time>) -> Option<Job> {
        let array = self.arrays.get(&id)?;
        let mut members = array.reruns.values();
        let next = members.find(|member| {
            bound.is_none_or(|bound| member.may_take_over(bound))
                && !self.has_lent_allocation(member.id)
        });
        array.unmade_member(next?.id)
    }

    /// Whether an allocation that is named after this member serves another. A host that hears of the
    /// member's next attempt would refuse the orders for that one.
    pub(crate) fn has_lent_allocation(&self, member: JobId) -> bool {
        let attempt = |number| AllocationId { job: member, number };
        self.handed_over.range(attempt(0)..=attempt(u32::MAX)).next().is_some()
    }

    /// Passes over the members that were cancelled.
    fn next_unmade(&mut self, id: JobId) -> Option<Job> {
        loop {
            let OpenArray { record, cancelled, .. } = self.arrays.get(&id)?;
            let member = record.unmade_member(record.member(record.made))?;
            if !matches!(member.state, JobState::Queued) || !cancelled.contains(&member.id) {
                return Some(member);
            }
            let array = self.array_mut(id)?;
            array.cancelled.remove(&member.id);
            array.record.made += 1;
            self.changed(RecordKey::CancelledMember(member.id));
        }
    }

    /// The member no longer waits to be made.
    fn take_turn(&mut self, id: JobId, member: JobId) -> Option<Turn> {
        let array = self.array_mut(id)?;
        if array.reruns.remove(&member).is_none() {
            array.record.made += 1;
            return Some(Turn::First);
        }
        self.changed(RecordKey::RerunMember(member));
        Some(Turn::Rerun)
    }

    fn admit_member(&mut self, id: JobId, member: JobId) -> Option<Result<Admitted, CommandError>> {
        let OpenArray { record, document, offer, .. } = self.arrays.get(&id)?;
        let (name, groups) = (record.demand.owner.clone(), record.demand.needs.groups.clone());
        let (described, offer) = (document.as_ref()?.job(record.place_of(member)), offer.clone());
        Some(described.map_err(|error| refused(error.line, error.to_string())).and_then(
            |mut job| {
                // A script's members are alike, so what was accepted of the first holds for all, also
                // under a later release that would refuse it.
                job.unsupported.retain(|_| job.setup.script.is_none());
                self.adapt_to_run(&mut job);
                self.admit(&Submitter { name, groups }, &offer, Purpose::Payload, &job, true)
            },
        ))
    }

    /// Opens what `next_member` returned, in an allocation that is handed over to it or without one.
    pub(super) fn make_member(
        &mut self,
        id: JobId,
        NextMember { member, admitted: Admitted { name, demand, submission } }: NextMember,
        allocated: Option<Allocated>,
    ) {
        self.take_turn(id, member.id);
        let Some(array) = self.array_mut(id) else { return };
        array.record.note_applications(&demand);
        let place = array.record.place_of(member.id);
        let index = array.document.as_ref().and_then(|document| document.array()?.index_at(place));
        let after = array.counterparts.iter().map(|other| other.dependency_of(index)).collect();
        let blocked = JobState::Blocked(Box::new(Blockers { after, ..Blockers::default() }));
        let (owner, submission) = (demand.owner.clone(), Arc::new(submission.without_script()));
        self.archive(Archive::Submission { id: member.id, owner, submission });
        let state = allocated.map_or(blocked, JobState::Allocated);
        self.open_job(Job { name, demand: Arc::new(demand), state, ..member });
    }

    pub(crate) fn cancel_unmade(&mut self, id: JobId, by: Option<&Name>) {
        let array = self.array_with(id).filter(|array| array.will_make(id));
        let Some(member) = array.and_then(|array| array.unmade_member(id)) else { return };
        let Some(array) = member.array.and_then(|array| self.array_mut(array)) else { return };
        let key = match array.reruns.remove(&id) {
            Some(_) => RecordKey::RerunMember(id),
            None => {
                array.cancelled.insert(id);
                RecordKey::CancelledMember(id)
            }
        };
        self.changed(key);
        let member = Job { cancelled_by: unless_owner(by, &member.demand), ..member };
        self.record_end(Box::new(member), Outcome::Cancelled, Run::default());
    }

    /// Cancels the members of an array that wait to be made again.
    pub(crate) fn cancel_reruns(&mut self, id: JobId, by: Option<&Name>) {
        let members = self.arrays.get(&id).into_iter().flat_map(|array| array.reruns.keys());
        Vec::from_iter(members.copied())
            .into_iter()
            .for_each(|member| self.cancel_unmade(member, by));
    }
}

impl Counterparts {
    /// As in Slurm, a member that has no counterpart waits for the whole of the other job.
    fn dependency_of(&self, index: Option<u64>) -> Dependency {
        let place =
            self.indices.as_ref().zip(index).and_then(|(indices, index)| indices.place_of(index));
        let job = place.map_or(self.job, |place| JobId(self.job.0 + 1 + place));
        Dependency { job, condition: Condition::Completed }
    }
}
