//! Everything that the engine waits for by the clock.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use topcluster_model::{JobId, VmId};

use crate::{HostId, Name, Time};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Timer {
    /// Ask the scheduler about our jobs.
    Poll,
    /// Hosts came or went, and what depends on them is decided again.
    SiteChanged,
    /// Ask about one owner's jobs, ahead of the next poll.
    PollOwner(Name),
    /// Try again to submit in a lane whose queue was full.
    LaneRetry(Name),
    /// The job's current phase has taken too long.
    Deadline(JobId),
    /// Nothing of an attempt whose hold ended can still be running.
    Lease(JobId),
    /// A hold that is confined to a latency group tries another, or any hosts.
    NextGroup(JobId),
    /// The job has waited long enough for qualified hosts.
    Patience(JobId),
    Expire(VmId),
    /// What was set aside on this host gets another chance.
    Pardon(HostId),
}

#[derive(Default)]
pub(crate) struct Timers {
    due: FxHashMap<Timer, Time>,
    order: BTreeSet<(Time, Timer)>,
}

impl Timers {
    pub(crate) fn set(&mut self, timer: Timer, at: Time) {
        self.stop(&timer);
        self.due.insert(timer.clone(), at);
        self.order.insert((at, timer));
    }

    /// Sets the timer unless it is due sooner already.
    pub(crate) fn set_by(&mut self, timer: Timer, at: Time) {
        if self.due.get(&timer).is_none_or(|due| at < *due) {
            self.set(timer, at);
        }
    }

    pub(crate) fn stop(&mut self, timer: &Timer) {
        if let Some((timer, at)) = self.due.remove_entry(timer) {
            self.order.remove(&(at, timer));
        }
    }

    pub(crate) fn count_for_jobs(&self) -> usize {
        self.due
            .keys()
            .filter(|timer| matches!(timer, Timer::Deadline(_) | Timer::Lease(_)))
            .count()
    }

    pub(crate) fn next(&self) -> Option<Time> {
        self.order.first().map(|(at, _)| *at)
    }

    pub(crate) fn pop_due(&mut self, now: Time) -> Option<Timer> {
        self.next().filter(|at| *at <= now)?;
        let (_, timer) = self.order.pop_first()?;
        self.due.remove(&timer);
        Some(timer)
    }
}
