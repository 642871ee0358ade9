//! Members of an array that others wait for, or that wait for another array's.

use topcluster_model::{Condition, Dependency, JobId};

use crate::dependencies::Waits;
use crate::state::State;
use crate::store::StoreError;

impl State {
    pub(crate) fn member_with_index(
        &self,
        array: JobId,
        index: u64,
    ) -> Result<Option<JobId>, StoreError> {
        let Some(summary) = self.sweep_summary(array)? else { return Ok(None) };
        let place = self.description(array)?.indices.and_then(|it| it.place_of(index));
        Ok(place.map(|place| JobId(summary.first.0 + place)))
    }

    /// Leaves to an array's members what each must wait for by itself.
    pub(in crate::state) fn take_correspondences(
        &mut self,
        id: JobId,
        after: &mut Vec<Dependency>,
    ) -> Result<(), StoreError> {
        if !self.sweeps.open.contains_key(&id) {
            return Ok(());
        }
        let others = after.extract_if(.., |it| it.condition == Condition::Corresponds);
        let others = others.map(|dependency| dependency.job).collect();
        self.change_sweep(id, |sweep| sweep.follows = others)
    }

    /// As in Slurm, a member that has no counterpart waits for the whole of the other job.
    pub(super) fn gate_member(&mut self, id: JobId, member: JobId) -> Result<(), StoreError> {
        let follows = self.sweeps.open.get(&id).map(|open| open.record.follows.clone());
        let mut after = Vec::new();
        for other in follows.unwrap_or_default() {
            let index =
                self.document(id)?.ok().and_then(|it| it.array()?.index_at(member.0 - id.0 - 1));
            let counterpart =
                index.map(|it| self.member_with_index(other, it)).transpose()?.flatten();
            after.push(Dependency {
                job: counterpart.unwrap_or(other),
                condition: Condition::Completed,
            });
        }
        self.gate(member, false, Waits { all: after, ..Waits::default() })
    }
}
