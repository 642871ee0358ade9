//! Comparing the scheduler's list of our placeholders with our own.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use topcluster_model::{HoldEnd, JobId};

use super::START_PATIENCE;
use crate::job::Submission;
use crate::timers::Timer;
use crate::{Action, Engine, HoldState, Job, Phase, Sighting, Time, Wait};

/// Between polls while a job's end waits for the scheduler's word.
const EAGER_POLL: Duration = Duration::from_millis(500);
/// A placeholder whose job has just ended gets this long to exit with that job's status.
const STRAY_GRACE: Duration = Duration::from_secs(5);

impl Engine {
    pub(crate) fn poll_scheduler(&mut self) {
        self.act(Action::Poll);
        if let Some(interval) = self.config.poll_interval {
            // Never at once, or the timer would be due again before the driver had its turn.
            self.timers.set(Timer::Poll, self.now + interval.max(Duration::from_millis(1)));
        }
    }

    pub(crate) fn poll_soon(&mut self) {
        self.poll_within(Duration::ZERO);
    }

    fn poll_within(&mut self, span: Duration) {
        if let Some(interval) = self.config.poll_interval {
            self.timers.set_by(Timer::Poll, self.now + span.min(interval));
        }
    }

    pub(crate) fn polled(&mut self, asked: Time, sightings: Vec<Sighting>) {
        let mut seen = FxHashSet::default();
        let mut strays = FxHashMap::default();
        for sighting in sightings {
            match self.job_at(sighting.attempt) {
                Some(job) if is_hold_of(job, &sighting) => {
                    seen.insert(job.id);
                    self.hold_seen(sighting);
                }
                // Someone copied our mark onto a job of their own, which is not ours to end.
                Some(_) => {}
                None if matches!(sighting.state, HoldState::Ended(_)) => {}
                None => {
                    let since = self.holds.strays.get(&sighting.id).copied().unwrap_or(self.now);
                    strays.insert(sighting.id.clone(), since);
                    if self.now - since >= STRAY_GRACE {
                        self.act(Action::CancelHold { attempt: sighting.attempt, id: sighting.id });
                    }
                }
            }
        }
        self.holds.strays = strays;
        let unseen: Vec<_> =
            self.holds.open.iter().filter(|id| !seen.contains(*id)).copied().collect();
        for id in unseen {
            self.hold_unseen(id, asked);
        }
    }

    fn hold_seen(&mut self, sighting: Sighting) {
        let id = sighting.attempt.job;
        if self.jobs.get(&id).is_some_and(|job| job.attempt.hold_id.is_none()) {
            self.with_job(id, |engine, job| engine.hold_found(job, sighting.id.clone()));
        }
        // Most sightings change nothing that is stored, so the job is not marked as changed.
        let Some(attempt) = self.jobs.get_mut(&id).map(|job| &mut job.attempt) else { return };
        let is_pending = matches!(sighting.state, HoldState::Pending { .. });
        match sighting.state {
            HoldState::Ended(end) => {
                return self.with_job(id, |engine, job| engine.hold_ended(job, end));
            }
            HoldState::Pending { reason } if attempt.phase == Phase::Holding => {
                attempt.wait = Some(Wait::Scheduler(reason));
            }
            HoldState::Running if attempt.phase == Phase::Holding => {
                attempt.wait = None;
                self.timers.set_by(Timer::Deadline(id), self.now + START_PATIENCE);
            }
            _ => attempt.wait = None,
        }
        let cancel_was_missed =
            attempt.hold.cancelling && (is_pending || self.now - attempt.since > STRAY_GRACE);
        let is_awaited = attempt.phase == Phase::Dismissing && attempt.awaits_scheduler();
        let waited = self.now - attempt.since;
        if cancel_was_missed {
            self.act(Action::CancelHold { attempt: sighting.attempt, id: sighting.id });
        }
        if is_awaited {
            self.poll_within(EAGER_POLL.max(waited / 4));
        }
    }

    fn hold_unseen(&mut self, id: JobId, asked: Time) {
        let Some(attempt) = self.jobs.get(&id).map(|job| &job.attempt) else { return };
        match attempt.hold.submission {
            Submission::Settled(at) if at < asked && attempt.hold.end.is_none() => {}
            _ => return,
        }
        let existed = attempt.hold_id.is_some() || !attempt.shares.is_empty();
        self.with_job(id, |engine, job| match existed {
            true => engine.hold_ended(job, HoldEnd::Vanished),
            false => engine.hold_never_existed(job),
        });
    }
}

fn is_hold_of(job: &Job, sighting: &Sighting) -> bool {
    job.demand.owner == sighting.owner
        && job.attempt.hold.submission != Submission::Unsent
        && job.attempt.hold_id.as_ref().is_none_or(|id| *id == sighting.id)
}
