//! An array from its acceptance to its end.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::Arc;

use topcluster_model::{Exit, JobId, Name};

use super::{ArrayState, ArrayTerms, OpenArray};
use crate::applications::StoredTemplates;
use crate::jobs::unless_owner;
use crate::{Archive, Array, Control, Outcome, Progress, RecordKey};

/// So many members may wait for an allocation even if none runs. Beyond that, as many as do run.
const WAITING_MEMBERS: usize = 16;

#[derive(Debug, thiserror::Error)]
#[error("its stored document is missing")]
struct MissingDocument;

impl Control {
    /// The open array that has this id, or a member with it.
    pub(crate) fn array_with(&self, id: JobId) -> Option<&OpenArray> {
        let (_, array) = self.arrays.range(..=id).next_back()?;
        (id < array.record.members().end).then_some(array)
    }

    /// The open members of an array. Any other id has none.
    pub(crate) fn members_of(&self, id: JobId) -> BTreeSet<JobId> {
        self.arrays.get(&id).map(|array| array.members.clone()).unwrap_or_default()
    }

    pub(crate) fn add_array(&mut self, array: OpenArray) {
        let Array { id, name, demand, .. } = &array.record;
        self.add_owned(&demand.owner, name, *id);
        self.arrays_to_review.insert(*id);
        self.arrays.insert(*id, array);
    }

    /// Without its document or its terms an array makes no more members, and the others run on.
    pub(crate) fn resume_array(
        &mut self,
        mut record: Array,
        terms: Option<ArrayTerms>,
        source: Option<Result<Vec<u8>, Box<dyn Error + Send + Sync>>>,
        templates: &mut StoredTemplates,
    ) {
        let source =
            source.filter(|_| terms.is_some()).unwrap_or_else(|| Err(MissingDocument.into()));
        let document = source.and_then(|source| Ok(Arc::new(topcluster_jsdl::read(&source)?)));
        if let Err(cause) = &document
            && record.is_open()
            && record.made < record.count
        {
            let outcome = Outcome::Failed(format!("no more of its members can be made: {cause}"));
            record.state = ArrayState::Stopped { outcome, at: self.now };
        }
        let ArrayTerms { offer, counterparts } = terms.unwrap_or_default();
        let (document, offer) = (document.ok(), templates.restore(offer));
        self.add_array(OpenArray::new(record, document, offer, counterparts));
    }

    /// Gives up the members that have not been made. The first reason stands.
    pub(crate) fn stop_array(&mut self, id: JobId, outcome: Outcome, by: Option<&Name>) {
        let at = self.now;
        let Some(array) = self.array_mut(id).filter(|array| array.record.is_open()) else { return };
        array.record.state = ArrayState::Stopped { outcome, at };
        array.record.cancelled_by = unless_owner(by, &array.record.demand);
        let unmade = array.record.unmade();
        let awaited = self.dependents.range(unmade).map(|(member, _)| (*member, Progress::Failed));
        self.announcements.extend(awaited);
    }

    /// Makes the members that the array has room for, or ends it.
    pub(crate) fn review_array(&mut self, id: JobId) {
        self.arrays_to_review.extend(self.awaiting_counterparts.remove(&id).unwrap_or_default());
        if self.is_named_in_scheduler(id) {
            let Some(OpenArray { record, members, .. }) = self.arrays.get(&id) else { return };
            let allocations =
                members.iter().filter_map(|member| self.allocation_of(self.job(*member)?));
            let running = allocations.filter(|alloc| alloc.launched).count();
            let wanted = record.max_running.min(running + running.max(WAITING_MEMBERS));
            for _ in members.len()..wanted {
                let Some(next) = self.next_member(id, None) else { break };
                self.make_member(id, next, None);
            }
        }
        let Some(array) = self.arrays.get(&id).filter(|it| !it.will_make_more()) else { return };
        let is_launched = |member: &JobId| {
            self.job(*member).and_then(|job| self.allocation_of(job)).is_some_and(|it| it.launched)
        };
        if array.members.is_empty() {
            self.end_array(id);
        } else if self.dependents.contains_key(&id) && array.members.iter().all(is_launched) {
            self.announce(id, Progress::Started);
        }
    }

    fn end_array(&mut self, id: JobId) {
        if !self.release_handle(id) {
            return;
        }
        let Some(array) = self.arrays.remove(&id) else { return };
        if array.record.completed < array.record.count && array.document.is_some() {
            let owner = array.record.demand.owner.clone();
            self.archive(Archive::Terms { id, owner, terms: Box::new(array.terms()) });
        }
        let OpenArray { mut record, cancelled, .. } = array;
        let outcome = match record.state {
            ArrayState::Stopped { outcome, .. } => outcome,
            _ if record.completed == record.count => Outcome::Exited(Exit::Code(0)),
            _ if record.failed == 0 => Outcome::Cancelled,
            _ => Outcome::Exited(Exit::Code(1)),
        };
        self.announce(id, Progress::ended_in(outcome.state()));
        record.state = ArrayState::Ended { outcome, at: self.now };
        self.remove_owned(&record.demand.owner, &record.name, id);
        let own = [RecordKey::Array(id), RecordKey::ArrayTerms(id)];
        cancelled
            .into_iter()
            .map(RecordKey::CancelledMember)
            .chain(own)
            .for_each(|key| self.changed(key));
        self.archive(Archive::EndedArray(Box::new(record)));
    }
}
