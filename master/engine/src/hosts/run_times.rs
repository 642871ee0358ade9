//! How long jobs are likely to run, and so when cores will be free.
//!
//! Requested times are poor estimates, but each owner's are poor in a steady way. None of this is
//! stored: it only steers preferences, and is learned again from a few jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_model::Name;

use crate::{AllocationId, Demand, Time};

/// What an owner's earlier jobs weigh against the latest.
const MEMORY: f64 = 0.5;

#[derive(Default)]
pub(crate) struct RunTimes {
    /// The expected ends of the allocations that have cores and a wall time.
    in_order: BTreeSet<(Time, AllocationId)>,
    ends: FxHashMap<AllocationId, Time>,
    /// By owner, the seconds that recent jobs ran and that they asked for, and when the last ended.
    habits: FxHashMap<Name, (f64, f64, Time)>,
}

impl RunTimes {
    pub(crate) fn expect(&mut self, id: AllocationId, end: Option<Time>) {
        if let Some(earlier) = self.ends.remove(&id) {
            self.in_order.remove(&(earlier, id));
        }
        if let Some(end) = end {
            self.ends.insert(id, end);
            self.in_order.insert((end, id));
        }
    }

    /// The likely run time on bare metal, if the job names a wall time.
    pub(crate) fn run_time(&self, demand: &Demand) -> Option<Duration> {
        let share = self.habits.get(&demand.owner).map_or(1.0, |(ran, asked, _)| ran / asked);
        Some(scaled(demand.wall_time?, share.min(1.0)))
    }

    pub(crate) fn learn(&mut self, owner: &Name, ran_seconds: f64, asked: Duration, now: Time) {
        let habit = self.habits.entry(owner.clone()).or_default();
        *habit = (habit.0 * MEMORY + ran_seconds, habit.1 * MEMORY + asked.as_secs_f64(), now);
    }

    pub(crate) fn forget_habits(&mut self, before: Time) {
        self.habits.retain(|_, (.., latest)| *latest >= before);
    }

    /// The soonest comes first.
    pub(crate) fn ends(&self) -> impl Iterator<Item = (Time, AllocationId)> {
        self.in_order.iter().copied()
    }
}

pub(crate) fn scaled(span: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(span.as_secs_f64() * factor.max(0.0)).unwrap_or(Duration::MAX)
}
