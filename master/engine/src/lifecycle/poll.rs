//! Comparing the scheduler's list of our placeholders with our own, owner by owner.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use topcluster_model::{
    Exit, JobEnd, JobRole, Name, Obstacle, OwnerQuery, SchedulerJob, SchedulerJobState as State,
};

use super::advance::START_TIMEOUT;
use super::placeholder::LATE_SUBMISSION;
use super::resumption::is_reversible;
use super::verdict::verdict;
use crate::allocation::SubmitState;
use crate::timer::Timer;
use crate::{Allocation, AllocationId, Ending, Engine, Padding, ReleaseStage, SchedulerCall, Time};

/// Between polls while an allocation's end waits for the scheduler's word.
pub(super) const EAGER_POLL: Duration = Duration::from_millis(500);
/// A placeholder whose allocation has just ended gets this long to exit with the job's status.
const STRAY_GRACE: Duration = Duration::from_secs(5);
/// How long an owner is still asked about after the last sign of a placeholder of theirs.
const IDLE_OWNER_TIMEOUT: Duration = Duration::from_secs(120);

impl Engine {
    pub(crate) fn poll_scheduler(&mut self) {
        let mut owners = Vec::from_iter(self.placeholders.owners.keys().cloned());
        owners.sort_unstable();
        self.poll_owners(owners);
        if let Some(interval) = self.config.poll_interval {
            // With no interval at all, the timer would be due again before the driver had its turn.
            self.timers.set(Timer::Poll, self.now + interval.max(Duration::from_millis(1)));
        }
    }

    pub(crate) fn poll_owners(&mut self, owners: impl IntoIterator<Item = Name>) {
        let query = |owner: Name| {
            let open = self.placeholders.owners.get(&owner).into_iter().flat_map(|it| &it.open);
            let unended = open.filter_map(|(mark, id)| {
                let placeholder = &self.allocation(*id)?.placeholder;
                Some((
                    *mark,
                    placeholder.id.as_ref().filter(|_| placeholder.end.is_none())?.to_string(),
                ))
            });
            OwnerQuery { owner: owner.to_string(), placeholders: unended.collect() }
        };
        let queries: Vec<_> = owners.into_iter().map(query).collect();
        if !queries.is_empty() {
            self.call(SchedulerCall::Poll(queries));
        }
    }

    pub(super) fn poll_owner_within(&mut self, owner: &Name, span: Duration) {
        if self.config.poll_interval.is_some_and(|interval| span <= interval) {
            self.timers.set_by(Timer::PollOwner(owner.clone()), self.now + span);
        }
    }

    pub(crate) fn polled(
        &mut self,
        asked: Time,
        queries: Vec<OwnerQuery>,
        jobs: Vec<SchedulerJob>,
    ) {
        let (mut by_owner, mut inner_running) =
            (FxHashMap::<_, Vec<_>>::default(), FxHashSet::default());
        for job in jobs {
            let allocation = job.attempt;
            match job.role {
                JobRole::Placeholder => by_owner.entry(job.owner.clone()).or_default().push(job),
                JobRole::Inner => inner_running.extend(self.inner_seen(job).then_some(allocation)),
            }
        }
        for query in queries {
            let owner = &query.owner;
            self.owner_polled(asked, &query, by_owner.remove(owner).unwrap_or_default());
            let open =
                self.placeholders.owners.get(&**owner).into_iter().flat_map(|it| it.open.values());
            for id in Vec::from_iter(open.copied()) {
                self.review_failure(id, asked, inner_running.contains(&id));
            }
        }
    }

    fn owner_polled(&mut self, asked: Time, query: &OwnerQuery, jobs: Vec<SchedulerJob>) {
        let name = query.owner.as_str();
        let Some(owner) = self.placeholders.owners.get_mut(name) else { return };
        let earlier_strays = std::mem::take(&mut owner.strays);
        let (mut seen, mut strays) = (FxHashSet::default(), FxHashMap::default());
        let mut is_next = FxHashMap::default();
        for job in jobs {
            let owned = self.placeholders.owners.get(name).and_then(|it| it.open.get(&job.attempt));
            match self.allocation(*owned.unwrap_or(&job.attempt)) {
                Some(alloc) if is_placeholder_of(alloc, &job) => {
                    seen.insert(job.attempt);
                    if let State::Pending {
                        obstacle: obstacle @ (Obstacle::Resources | Obstacle::Priority),
                        ..
                    } = job.state
                    {
                        *is_next.entry(alloc.demand.lane.clone()).or_default() |=
                            obstacle == Obstacle::Resources;
                    }
                    self.placeholder_seen(alloc.id, asked, job);
                }
                // Someone copied our mark onto a job of their own, which is not ours to end.
                Some(_) => {}
                None if matches!(job.state, State::Ended(_)) || job.attempt.job.is_adopted() => {}
                None => {
                    let since = earlier_strays.get(&job.id).copied().unwrap_or(self.now);
                    if self.now - since >= STRAY_GRACE {
                        self.call(SchedulerCall::Cancel {
                            allocation: job.attempt,
                            id: (*job.id).into(),
                        });
                    }
                    strays.insert(job.id, since);
                }
            }
        }
        let Some(owner) = self.placeholders.owners.get_mut(name) else { return };
        (owner.strays, owner.is_next) = (strays, is_next);
        // An adopted job bears no mark, so a query that was made before its adoption misses it.
        let named = FxHashSet::from_iter(query.placeholders.iter().map(|(mark, _)| *mark));
        let was_sought = |mark: &AllocationId| !mark.job.is_adopted() || named.contains(mark);
        let unseen = owner.open.iter().filter(|(mark, _)| was_sought(mark) && !seen.contains(mark));
        let unseen = Vec::from_iter(unseen.map(|(_, id)| *id));
        if !owner.open.is_empty() || !owner.strays.is_empty() {
            owner.last_active = self.now;
        } else if asked - owner.last_active > IDLE_OWNER_TIMEOUT {
            self.placeholders.owners.remove(name);
        }
        unseen.into_iter().for_each(|id| self.placeholder_unseen(id, asked));
    }

    fn placeholder_seen(&mut self, id: AllocationId, asked: Time, job: SchedulerJob) {
        self.count_lost_restarts(id, asked, &job);
        let Some(alloc) = self.allocation(id) else { return };
        if job.restarts < alloc.placeholder.known_restarts()
            && !matches!(job.state, State::Ended(_))
        {
            return;
        }
        // Most polls change nothing that is stored, and so must not mark the allocation as changed.
        if self.changes_record(alloc, asked, &job) {
            self.with(id, |engine, alloc| engine.learn(alloc, asked, &job));
        }
        self.keep_in_queue(id, &job.state);
        let Some(alloc) = self.allocations.get_mut(id) else { return };
        let (had_hosts, waited) = (alloc.had_hosts(), self.now - alloc.since);
        let is_pending = matches!(job.state, State::Pending { .. });
        match (job.state, alloc.pending_mut()) {
            (State::Ended(_), _) => return,
            (State::Pending { reason, obstacle }, Some(pending)) => {
                let is_obstructed = !matches!(obstacle, Obstacle::Resources | Obstacle::Priority);
                self.placeholders.preferences_stale |= pending.is_obstructed != is_obstructed;
                pending.is_obstructed = is_obstructed;
                pending.reason = Some(reason);
                // A requeued placeholder passes for running while its processes are being ended.
                if !had_hosts {
                    self.timers.stop(&Timer::Deadline(id));
                }
            }
            (State::Running, Some(pending)) => {
                pending.reason = None;
                self.timers.set_by(Timer::Deadline(id), self.now + START_TIMEOUT);
            }
            (_, None) => {}
        }
        let cancel_was_missed =
            alloc.placeholder.cancelling && (is_pending || waited > STRAY_GRACE);
        if alloc.is_at(ReleaseStage::Dismissing) && alloc.awaits_scheduler() {
            self.poll_owner_within(&job.owner.into(), EAGER_POLL.max(waited / 4));
        }
        if cancel_was_missed {
            self.call(SchedulerCall::Cancel { allocation: id, id: job.id.into() });
        }
    }

    fn changes_record(&self, alloc: &Allocation, asked: Time, job: &SchedulerJob) -> bool {
        let placeholder = &alloc.placeholder;
        placeholder.id.is_none()
            || alloc.in_doubt
            || placeholder.end.is_none() && end_of(alloc, job).is_some()
            || confirms_exit(alloc, asked, job)
            || !placeholder.retimed && is_retimed(alloc, job)
            || self.withdrawal(alloc, job).is_some()
            || Self::news_of_end(alloc, asked, job).is_some()
    }

    fn learn(&mut self, alloc: &mut Allocation, asked: Time, job: &SchedulerJob) {
        if alloc.placeholder.id.is_none() {
            self.placeholder_found(alloc, job.id.as_str().into());
        }
        if alloc.in_doubt {
            self.settle_doubt(alloc, job);
        }
        if confirms_exit(alloc, asked, job) {
            alloc.placeholder.unconfirmed = false;
            if job.is_preempted && !alloc.placeholder.cancelling {
                alloc.correct_ending(verdict(alloc, JobEnd::Preempted));
            }
        }
        alloc.placeholder.retimed |= is_retimed(alloc, job);
        if let Some(end) = end_of(alloc, job) {
            alloc.placeholder.exit_code = job.exit_code;
            self.placeholder_ended(alloc, end);
        } else if let Some((ending, unpadded)) = self.withdrawal(alloc, job) {
            alloc.unpadded = unpadded;
            self.end(alloc, ending);
        } else if let Some(news) = Self::news_of_end(alloc, asked, job) {
            self.expect_end_at(alloc, news);
        }
    }

    /// A placeholder exits with its job's status, so it can tell what happened after a backup.
    fn settle_doubt(&mut self, alloc: &mut Allocation, job: &SchedulerJob) {
        let ending = match (&job.state, job.exit_code) {
            // A resumable job's placeholder also exits when the job is saved.
            (State::Ended(_), _) if alloc.saves.is_some() => Ending::Withdrawn,
            // A payload that must not run twice may have started since the backup.
            (State::Running, _) if !alloc.launched && !alloc.demand.rerunnable => return,
            (State::Pending { .. } | State::Running, _)
                if alloc.ending() == Some(&Ending::Withdrawn) =>
            {
                return;
            }
            (State::Pending { .. } | State::Running, _) => return alloc.in_doubt = false,
            (State::Ended(JobEnd::Exited), Some(code)) if code != Ending::TRY_AGAIN => {
                Ending::Exited(Exit::Code(code))
            }
            (State::Ended(JobEnd::TimedOut), _) => Ending::Exited(Exit::TimedOut),
            (State::Ended(JobEnd::OutOfMemory | JobEnd::OverLimit), _) => return,
            // We cancel placeholders too, and the job may have gone on in another.
            (State::Ended(_), _) => Ending::Withdrawn,
        };
        match alloc.ending() {
            Some(Ending::PlaceholderLost) => alloc.correct_ending(ending),
            _ => self.end(alloc, ending),
        }
    }

    /// How a pending placeholder that would never start is given up, and what the next must lack.
    fn withdrawal(&self, alloc: &Allocation, job: &SchedulerJob) -> Option<(Ending, Padding)> {
        match job.state {
            _ if !alloc.is_pending() || alloc.had_hosts() || alloc.adopted.is_some() => None,
            State::Pending { obstacle: Obstacle::LaunchFailed, .. } => {
                let reason = "the scheduler could not start its placeholder".into();
                Some((Ending::Fault(reason), alloc.unpadded))
            }
            State::Pending { obstacle: Obstacle::Limit { on_time, on_memory }, .. } => {
                let limited = Padding { time: on_time, memory: on_memory };
                Some((Ending::Withdrawn, self.unpadded_for_limit(alloc, limited)?))
            }
            _ => None,
        }
    }

    fn placeholder_unseen(&mut self, id: AllocationId, asked: Time) {
        let Some(alloc) = self.allocations.get_mut(id) else { return };
        let SubmitState::Settled(at) = &mut alloc.placeholder.submission else { return };
        // The clock may have been set back since.
        *at = (*at).min(self.now + LATE_SUBMISSION);
        if *at < asked && alloc.placeholder.end.is_none() {
            self.with(id, |engine, alloc| {
                match alloc.placeholder.id.is_some() || alloc.had_hosts() {
                    true => engine.placeholder_ended(alloc, JobEnd::Vanished),
                    false => engine.placeholder_never_existed(alloc, Ending::Withdrawn),
                }
            });
        }
    }
}

fn is_placeholder_of(alloc: &Allocation, job: &SchedulerJob) -> bool {
    *alloc.demand.owner == job.owner
        && alloc.submitted_as() == job.attempt
        && alloc.placeholder.submission != SubmitState::Unsent
        && alloc.placeholder.id.as_ref().is_none_or(|id| **id == job.id)
}

fn end_of(alloc: &Allocation, job: &SchedulerJob) -> Option<JobEnd> {
    match job.state {
        _ if alloc.is_older_than(job.restarts) => Some(JobEnd::Requeued),
        State::Ended(end) if alloc.awaits_requeue() && is_reversible(end) => None,
        State::Ended(end) => Some(end),
        _ => None,
    }
}

/// Slurm itself may requeue a batch job that exits during the grace time of its pre-emption.
fn confirms_exit(alloc: &Allocation, asked: Time, job: &SchedulerJob) -> bool {
    alloc.placeholder.unconfirmed
        && Some(asked) >= alloc.marks.stopped
        && !(job.is_preempted && alloc.demand.is_batch_job)
}

/// Schedulers round a limit up, to a minute at most.
fn is_retimed(alloc: &Allocation, job: &SchedulerJob) -> bool {
    let minutes = |time: Duration| time.as_millis().div_ceil(60_000).max(1);
    let limits = alloc.placeholder.wall_time.zip(job.time_limit);
    limits.is_some_and(|(asked, found)| minutes(asked) != minutes(found))
}
