//! Whether an allocation that has run one member of an array may run another.
//!
//! Cores that a member frees belong to the job that the scheduler would start next. If that is a
//! placeholder of the same lane, keeping them changes nobody's place. Otherwise they go back.

use std::time::Duration;

use crate::{AllocationId, Engine};

/// For how long after its first payload started an allocation is given further ones.
const REUSE_WINDOW: Duration = Duration::from_secs(60);
/// The same, while the scheduler has not said which job is next.
const BLIND_REUSE_WINDOW: Duration = Duration::from_secs(10);
/// How soon the scheduler is asked again which job is next.
const REUSE_POLL: Duration = Duration::from_secs(2);

impl Engine {
    /// The next payload must have the same demand, and gets its wall time from the padding.
    pub fn may_reuse(&mut self, id: AllocationId) -> bool {
        let Some(alloc) = self.allocation(id) else { return false };
        let Some((started, bound)) = alloc.marks.started.zip(alloc.marks.bound) else {
            return false;
        };
        let (demand, placeholder) = (alloc.demand.clone(), &alloc.placeholder);
        let owner = self.placeholders.owners.get(&demand.owner);
        let window = match owner.and_then(|owner| owner.is_next.get(&demand.lane)) {
            Some(true) => REUSE_WINDOW,
            Some(false) => Duration::ZERO,
            None => BLIND_REUSE_WINDOW,
        };
        let has_time = demand.wall_time.is_none_or(|own| {
            !placeholder.retimed
                && Some(own.saturating_add(self.now - bound)) < placeholder.wall_time
        });
        let may = alloc.is_running()
            && alloc.nodes.len() == 1
            && !demand.is_batch_job
            && has_time
            && self.now - started < window
            && self.may_start(alloc);
        self.poll_owner_within(&demand.owner, REUSE_POLL);
        may
    }
}
