//! Whether a hold that has run one member of an array may run another.
//!
//! Cores that a member frees belong to the job that the scheduler would start next. If that is a
//! hold of the same lane, keeping them changes nobody's place. If it is another's, they go back.

use std::time::Duration;

use topcluster_model::JobId;

use crate::{Engine, Phase, Time};

/// For how long after its first payload started a hold is given further ones.
const REUSE_WINDOW: Duration = Duration::from_secs(60);
/// The same, while the scheduler has not said who is next.
const BLIND_REUSE_WINDOW: Duration = Duration::from_secs(10);
/// How soon the scheduler is asked again who is next.
const STANDING_POLL: Duration = Duration::from_secs(2);

impl Engine {
    /// The next payload must have the same demand, and gets its wall time from the padding.
    pub fn may_reuse_hold(&mut self, now: Time, id: JobId) -> bool {
        self.now = now;
        let Some(job) = self.job(id) else { return false };
        let (attempt, owner) = (&job.attempt, job.demand.owner.clone());
        let (Some(started), Some(bound)) = (attempt.marks.started, attempt.marks.bound) else {
            return false;
        };
        let window =
            match self.holds.owners.get(&owner).and_then(|it| it.is_next.get(&job.demand.lane)) {
                Some(true) => REUSE_WINDOW,
                Some(false) => Duration::ZERO,
                None => BLIND_REUSE_WINDOW,
            };
        let has_time = job.demand.wall_time.is_none_or(|own| {
            !attempt.hold.retimed && Some(own.saturating_add(now - bound)) < attempt.hold.wall_time
        });
        let may = attempt.phase == Phase::Running
            && attempt.nodes.len() == 1
            && has_time
            && now - started < window
            && self.may_start(job);
        self.poll_owner_within(&owner, STANDING_POLL);
        may
    }
}
