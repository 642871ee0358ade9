//! Keeping jobs from starting: one at its owner's wish, or all at an admin's.

use std::time::Duration;

use topcluster_model::JobId;

use crate::{Ending, Engine, Job, Phase, RecordKey, Time};

/// For how long after its first payload started a hold is given further ones.
const REUSE_WINDOW: Duration = Duration::from_secs(60);

impl Engine {
    pub(crate) fn withhold(&mut self, job: &mut Job) {
        if job.attempt.marks.bound.is_none() {
            job.withheld = true;
            if job.attempt.phase == Phase::Holding {
                self.end(job, Ending::Withdrawn);
            }
        }
    }

    pub(crate) fn release(&mut self, job: &mut Job) {
        if std::mem::take(&mut job.withheld) && job.attempt.phase == Phase::Waiting {
            self.backlog.ready.insert(job.turn());
        }
    }

    /// Pending holds keep their place in the scheduler, and are withdrawn only if they start.
    pub(crate) fn pause(&mut self, paused: bool) {
        self.backlog.paused = paused;
        self.changed(RecordKey::Totals);
    }

    pub fn is_paused(&self) -> bool {
        self.backlog.paused
    }

    /// The scheduler may have started the hold before it learned that a host was closed.
    pub(super) fn may_start(&self, job: &Job) -> bool {
        let serves = |host| {
            let host = self.site.host(host);
            let placed = host.facts.as_ref().and_then(|facts| facts.place(&job.demand.needs));
            host.health.serves(placed.and_then(|(_, image)| image))
        };
        !self.backlog.paused && job.attempt.kept_shares().all(|share| serves(share.host))
    }

    /// Whether a running job's node may take another payload of the same demand. It would have
    /// its whole wall time, out of the hold's padding, and no other job waits long for it.
    pub fn may_reuse_hold(&self, now: Time, id: JobId) -> bool {
        let Some(job) = self.job(id) else { return false };
        let padding = self.config.hold_padding;
        let limit =
            self.site.queue(job.demand.needs.queue.as_ref()).and_then(|it| it.max_wall_time);
        let is_padded = job
            .demand
            .wall_time
            .zip(limit)
            .is_none_or(|(own, most)| own.saturating_add(padding) <= most);
        let marks = job.attempt.marks;
        let is_young = marks
            .started
            .zip(marks.bound)
            .is_some_and(|(started, bound)| now - started < REUSE_WINDOW && now - bound < padding);
        job.attempt.phase == Phase::Running
            && job.attempt.nodes.len() == 1
            && is_padded
            && is_young
            && self.may_start(job)
    }
}
