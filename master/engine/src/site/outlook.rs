//! How long jobs are likely to run, and so when cores will be free.
//!
//! Requested times are poor estimates, but each owner's are poor in a steady way. None of this is
//! stored: it only steers preferences, and a few jobs teach it again.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_model::JobId;

use crate::{Demand, Ending, Engine, Job, Name, Phase, Time};

/// What an owner's earlier jobs weigh against the latest.
const MEMORY: f64 = 0.5;
/// So that an overdue job is not expected anew at every event.
const LEAST_EXTENSION: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Outlook {
    /// Of jobs that have cores and a wall time.
    in_order: BTreeSet<(Time, JobId)>,
    ends: FxHashMap<JobId, Time>,
    /// By owner, the seconds that recent jobs ran and that they asked for.
    habits: FxHashMap<Name, (f64, f64)>,
}

impl Outlook {
    fn expect(&mut self, job: JobId, end: Option<Time>) {
        if let Some(earlier) = self.ends.remove(&job) {
            self.in_order.remove(&(earlier, job));
        }
        if let Some(end) = end {
            self.ends.insert(job, end);
            self.in_order.insert((end, job));
        }
    }

    /// On bare metal. Nothing if the job names no wall time.
    pub(super) fn run_time(&self, demand: &Demand) -> Option<Duration> {
        let share = self.habits.get(&demand.owner).map_or(1.0, |(ran, asked)| ran / asked);
        Some(scaled(demand.wall_time?, share.min(1.0)))
    }

    /// The soonest first.
    pub(super) fn ends(&self) -> impl Iterator<Item = (Time, JobId)> {
        self.in_order.iter().copied()
    }
}

pub(super) fn scaled(span: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(span.as_secs_f64() * factor.max(0.0)).unwrap_or(Duration::MAX)
}

impl Engine {
    /// To be called as a job enters a phase.
    pub(crate) fn foresee(&mut self, job: &Job, phase: Phase) {
        if self.config.max_patience.is_zero() {
            return;
        }
        let (demand, attempt, now) = (&job.demand, &job.attempt, self.now);
        let is_slowed = || attempt.nodes.iter().any(|node| node.image.is_some());
        let pace = || if is_slowed() { self.config.costs.vm_slowdown } else { 1.0 };
        let outlook = &mut self.site.outlook;
        match phase {
            Phase::Preparing | Phase::Running => {
                outlook
                    .expect(job.id, outlook.run_time(demand).map(|run| now + scaled(run, pace())));
            }
            Phase::Finishing if attempt.marks.bound.is_some() => {
                outlook.expect(job.id, Some(now));
                if let (Some(Ending::Exited(_)), Some(started), Some(asked)) =
                    (&attempt.ending, attempt.marks.started, demand.wall_time)
                {
                    let habit = outlook.habits.entry(demand.owner.clone()).or_default();
                    habit.0 = habit.0 * MEMORY + (now - started).as_secs_f64() / pace();
                    habit.1 = habit.1 * MEMORY + asked.as_secs_f64();
                }
            }
            Phase::Waiting | Phase::Ended => outlook.expect(job.id, None),
            _ => {}
        }
    }

    /// A job that has outlasted its estimate is expected to go on for half as long again.
    pub(super) fn extend_overdue(&mut self) {
        while let Some(&(end, id)) = self.site.outlook.in_order.first()
            && end < self.now
        {
            let lasted = self.jobs.get(&id).map(|job| self.now - job.attempt.since);
            let end = lasted.map(|lasted| self.now + (lasted / 2).max(LEAST_EXTENSION));
            self.site.outlook.expect(id, end);
        }
    }
}
