//! Comparing the scheduler's list of our placeholders with our own, owner by owner.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use topcluster_model::{HoldEnd, JobId, Obstacle};

use super::START_PATIENCE;
use super::hold::verdict;
use crate::job::Submission;
use crate::timers::Timer;
use crate::{
    Action, Ending, Engine, HoldState, Job, Name, Padding, Phase, Sighting, Time, Wait, Watch,
};

/// Between polls while a job's end waits for the scheduler's word.
const EAGER_POLL: Duration = Duration::from_millis(500);
/// A placeholder whose job has just ended gets this long to exit with that job's status.
const STRAY_GRACE: Duration = Duration::from_secs(5);
/// How long an owner is still asked about after the last sign of a placeholder of theirs.
const AFTERWATCH: Duration = Duration::from_secs(120);

/// What we know of one owner's placeholders.
#[derive(Default)]
pub(crate) struct Watched {
    /// Jobs whose placeholder may exist.
    pub(crate) open: BTreeSet<JobId>,
    pub(super) last_active: Time,
    /// Placeholders with our mark and no job, and when each was first seen.
    strays: FxHashMap<Name, Time>,
    /// Whether a lane has the hold that the scheduler starts next. Absent if it did not say.
    pub(super) is_next: FxHashMap<Name, bool>,
}

impl Engine {
    pub(crate) fn poll_scheduler(&mut self) {
        self.poll_owners(Vec::from_iter(self.holds.owners.keys().cloned()));
        if let Some(interval) = self.config.poll_interval {
            // Never at once, or the timer would be due again before the driver had its turn.
            self.timers.set(Timer::Poll, self.now + interval.max(Duration::from_millis(1)));
        }
    }

    pub(crate) fn poll_owners(&mut self, owners: impl IntoIterator<Item = Name>) {
        let watch = |owner: Name| {
            let open = self.holds.owners.get(&owner).into_iter().flat_map(|it| &it.open);
            let attempts = open.filter_map(|id| self.jobs.get(id)).map(|job| &job.attempt);
            let unended = attempts.filter(|attempt| attempt.hold.end.is_none());
            let holds = unended.filter_map(|it| Some((it.marked(), it.hold_id.clone()?))).collect();
            Watch { owner, holds }
        };
        let watches: Vec<_> = owners.into_iter().map(watch).collect();
        if !watches.is_empty() {
            self.act(Action::Poll(watches));
        }
    }

    pub(crate) fn poll_soon(&mut self) {
        if self.config.poll_interval.is_some() {
            self.timers.set_by(Timer::Poll, self.now);
        }
    }

    pub(super) fn poll_owner_within(&mut self, owner: &Name, span: Duration) {
        if self.config.poll_interval.is_some_and(|interval| span <= interval) {
            self.timers.set_by(Timer::PollOwner(owner.clone()), self.now + span);
        }
    }

    pub(crate) fn polled(&mut self, asked: Time, owners: Vec<Name>, sightings: Vec<Sighting>) {
        let mut by_owner = FxHashMap::<_, Vec<_>>::default();
        for sighting in sightings {
            by_owner.entry(sighting.owner.clone()).or_default().push(sighting);
        }
        for owner in owners {
            let sightings = by_owner.remove(&owner).unwrap_or_default();
            self.owner_polled(asked, &owner, sightings);
        }
    }

    fn owner_polled(&mut self, asked: Time, owner: &Name, sightings: Vec<Sighting>) {
        let Some(watched) = self.holds.owners.get_mut(owner) else { return };
        let earlier_strays = std::mem::take(&mut watched.strays);
        let (mut seen, mut strays) = (FxHashSet::default(), FxHashMap::default());
        let mut is_next = FxHashMap::default();
        for sighting in sightings {
            match self
                .job(sighting.attempt.job)
                .filter(|it| it.attempt.marked() == sighting.attempt)
            {
                Some(job) if is_hold_of(job, &sighting) => {
                    seen.insert(job.id);
                    if let HoldState::Pending {
                        obstacle: obstacle @ (Obstacle::Resources | Obstacle::Priority),
                        ..
                    } = sighting.state
                    {
                        *is_next.entry(job.demand.lane.clone()).or_default() |=
                            obstacle == Obstacle::Resources;
                    }
                    self.hold_seen(asked, sighting);
                }
                // Someone copied our mark onto a job of their own, which is not ours to end.
                Some(_) => {}
                None if matches!(sighting.state, HoldState::Ended(_)) => {}
                None => {
                    let since = earlier_strays.get(&sighting.id).copied().unwrap_or(self.now);
                    strays.insert(sighting.id.clone(), since);
                    if self.now - since >= STRAY_GRACE {
                        self.act(Action::CancelHold { attempt: sighting.attempt, id: sighting.id });
                    }
                }
            }
        }
        let Some(watched) = self.holds.owners.get_mut(owner) else { return };
        (watched.strays, watched.is_next) = (strays, is_next);
        let unseen: Vec<_> =
            watched.open.iter().filter(|id| !seen.contains(*id)).copied().collect();
        if !watched.open.is_empty() || !watched.strays.is_empty() {
            watched.last_active = self.now;
        } else if asked - watched.last_active > AFTERWATCH {
            self.holds.owners.remove(owner);
        }
        for id in unseen {
            self.hold_unseen(id, asked);
        }
    }

    fn hold_seen(&mut self, asked: Time, sighting: Sighting) {
        let id = sighting.attempt.job;
        let Some(job) = self.job(id) else { return };
        let has_ended = matches!(sighting.state, HoldState::Ended(_));
        if sighting.restarts < job.attempt.hold.restarts && !has_ended {
            return;
        }
        if self.is_news(job, asked, &sighting) {
            self.with_job(id, |engine, job| engine.learn(job, asked, &sighting));
        }
        // Most sightings change nothing that is stored, so the job is not marked as changed.
        let Some(attempt) = self.jobs.get_mut(&id).map(|job| &mut job.attempt) else { return };
        if attempt.hold_id.as_ref() != Some(&sighting.id) {
            return;
        }
        let is_pending = matches!(sighting.state, HoldState::Pending { .. });
        match sighting.state {
            HoldState::Ended(_) => return,
            HoldState::Pending { reason, .. } if attempt.phase == Phase::Holding => {
                attempt.wait = Some(Wait::Scheduler(reason));
                // A requeued hold passes for running while its processes are being ended.
                if attempt.shares.is_empty() {
                    self.timers.stop(&Timer::Deadline(id));
                }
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
            self.poll_owner_within(&sighting.owner, EAGER_POLL.max(waited / 4));
        }
    }

    fn is_news(&self, job: &Job, asked: Time, sighting: &Sighting) -> bool {
        let hold = &job.attempt.hold;
        job.attempt.hold_id.is_none()
            || job.in_doubt
            || hold.end.is_none() && end_of(job, sighting).is_some()
            || confirms_exit(job, asked, sighting)
            || !hold.retimed && is_retimed(job, sighting)
            || self.withdrawal(job, sighting).is_some()
    }

    fn learn(&mut self, job: &mut Job, asked: Time, sighting: &Sighting) {
        if job.attempt.hold_id.is_none() {
            self.hold_found(job, sighting.id.clone());
        }
        if job.in_doubt {
            self.settle_doubt(job, sighting);
        }
        if confirms_exit(job, asked, sighting) && sighting.is_preempted {
            job.attempt.ending = Some(verdict(job, HoldEnd::Preempted));
        }
        job.attempt.hold.unconfirmed &= !confirms_exit(job, asked, sighting);
        job.attempt.hold.retimed |= is_retimed(job, sighting);
        if let Some(end) = end_of(job, sighting) {
            self.hold_ended(job, end);
        } else if let Some((ending, unpadded)) = self.withdrawal(job, sighting) {
            job.unpadded = unpadded;
            self.end(job, ending);
        }
    }

    /// How a pending hold that would never start is given up, and what the next does without.
    fn withdrawal(&self, job: &Job, sighting: &Sighting) -> Option<(Ending, Padding)> {
        let is_pending = job.attempt.phase == Phase::Holding && job.attempt.shares.is_empty();
        match sighting.state {
            HoldState::Pending { obstacle: Obstacle::LaunchFailed, .. } if is_pending => {
                let reason = "the scheduler could not start its placeholder".into();
                Some((Ending::Fault(reason), job.unpadded))
            }
            HoldState::Pending { obstacle: Obstacle::Limit { on_time, on_memory }, .. }
                if is_pending =>
            {
                let limited = Padding { time: on_time, memory: on_memory };
                Some((Ending::Withdrawn, self.unpadded_for_limit(job, limited)?))
            }
            _ => None,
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

fn end_of(job: &Job, sighting: &Sighting) -> Option<HoldEnd> {
    match sighting.state {
        _ if sighting.restarts > job.attempt.hold.restarts => Some(HoldEnd::Requeued),
        HoldState::Ended(end) => Some(end),
        _ => None,
    }
}

/// Slurm itself may requeue a batch job that exits during the grace time of its pre-emption.
fn confirms_exit(job: &Job, asked: Time, sighting: &Sighting) -> bool {
    job.attempt.hold.unconfirmed
        && Some(asked) >= job.attempt.marks.stopped
        && !(sighting.is_preempted && job.demand.is_batch_job)
}

/// Schedulers round a limit up, to a minute at most.
fn is_retimed(job: &Job, sighting: &Sighting) -> bool {
    let minutes = |time: Duration| time.as_millis().div_ceil(60_000).max(1);
    let limits = job.attempt.hold.wall_time.zip(sighting.time_limit);
    limits.is_some_and(|(asked, found)| minutes(asked) != minutes(found))
}
