//! Making an array's members from its document, one after another.

use std::sync::Arc;

use topcluster_engine::Purpose;
use topcluster_model::{Condition, Dependency, JobId};

use super::{Counterparts, OpenArray};
use crate::admission::Admitted;
use crate::error::refused;
use crate::jobs::{Allocated, Blockers, Run};
use crate::{Archive, CommandError, Control, Job, JobState, Outcome, RecordKey, Submitter};

/// So many members may turn out invalid before the rest are given up.
const MAX_INVALID: u64 = 100;

impl Control {
    /// Admits the next member, and passes over those that were cancelled or cannot run.
    pub(super) fn next_member(&mut self, id: JobId) -> Option<Admitted> {
        loop {
            let OpenArray { record, cancelled, .. } = self.arrays.get(&id)?;
            let member = record.unmade_member(record.member(record.made))?;
            if !matches!(member.state, JobState::Queued) {
                return None;
            }
            if cancelled.contains(&member.id) {
                let array = self.array_mut(id)?;
                array.cancelled.remove(&member.id);
                array.record.made += 1;
                self.changed(RecordKey::CancelledMember(member.id));
                continue;
            }
            if self.over_share.contains(&record.demand.owner) {
                return None;
            }
            let reason = match self.admit_member(id)? {
                Ok(admitted) => return Some(admitted),
                Err(error) => error.to_string(),
            };
            let record = &mut self.array_mut(id)?.record;
            (record.made, record.invalid) = (record.made + 1, record.invalid + 1);
            if record.invalid == MAX_INVALID {
                let why =
                    format!("{MAX_INVALID} members could not run; job {}: {reason}", member.id);
                self.stop_array(id, Outcome::Failed(why));
            }
            self.record_end(Box::new(member), Outcome::Failed(reason), Run::default());
        }
    }

    fn admit_member(&mut self, id: JobId) -> Option<Result<Admitted, CommandError>> {
        let OpenArray { record, document, offer, .. } = self.arrays.get(&id)?;
        let (name, groups) = (record.demand.owner.clone(), record.demand.needs.groups.clone());
        let (described, offer) = (document.as_ref()?.job(record.made), offer.clone());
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
        Admitted { name, demand, submission }: Admitted,
        allocated: Option<Allocated>,
    ) {
        let Some(array) = self.array_mut(id) else { return };
        let (place, submitted) = (array.record.made, array.record.submitted);
        array.record.made += 1;
        let index = array.document.as_ref().and_then(|document| document.array()?.index_at(place));
        let after = array.counterparts.iter().map(|other| other.dependency_of(index)).collect();
        let blocked = JobState::Blocked(Box::new(Blockers { after, ..Blockers::default() }));
        let job = Job::new(array.record.member(place), name, Arc::new(demand), submitted);
        let (owner, submission) = (job.demand.owner.clone(), Arc::new(submission.without_script()));
        self.archive(Archive::Submission { id: job.id, owner, submission });
        self.open_job(Job {
            array: Some(id),
            state: allocated.map_or(blocked, JobState::Allocated),
            ..job
        });
    }

    pub(crate) fn cancel_unmade(&mut self, id: JobId) {
        let array = self.array_with(id).filter(|array| array.will_make(id));
        let Some(member) = array.and_then(|array| array.record.unmade_member(id)) else { return };
        member
            .array
            .and_then(|array| self.array_mut(array))
            .map(|array| array.cancelled.insert(id));
        self.changed(RecordKey::CancelledMember(id));
        self.record_end(Box::new(member), Outcome::Cancelled, Run::default());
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
