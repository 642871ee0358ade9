//! What a job has from its first checkpoint on.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use topcluster_engine::{Checkpoint, StepTimes, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) count: u32,
    /// The attempt in which the payload began, and under which its output goes on being kept.
    pub(crate) first_attempt: u32,
    /// How long it has run in the allocations that have ended.
    pub(crate) used: Duration,
    /// How long those took before it ran.
    #[serde(default)]
    pub(crate) preparation: Duration,
    /// Its keys are blanked when the job ends.
    pub(crate) latest: Checkpoint,
    /// Why the job waits for `resume`.
    pub(crate) held: Option<String>,
    /// How often resuming from the latest has failed by a fault of the site.
    pub(crate) setbacks: usize,
}

/// What a job has used in its allocations before the latest.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct EarlierUsage {
    pub core_hours: f64,
    /// The part of that before it ran.
    pub preparation_core_hours: f64,
}

impl History {
    pub(super) fn beginning(first_attempt: u32, latest: Checkpoint) -> Self {
        let (used, preparation) = Default::default();
        Self { count: 0, first_attempt, used, preparation, latest, held: None, setbacks: 0 }
    }

    /// The master may have heard of the latest save long after the job had stopped for it.
    pub(super) fn add_times(&mut self, marks: StepTimes, was_saved: bool) {
        let Some((bound, heard)) = marks.bound.zip(marks.stopped) else { return };
        let saved = self.latest.stopped().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        let stopped =
            saved.filter(|_| was_saved).map_or(heard, |it| heard.min(Time::after_epoch(it)));
        let started = marks.started.unwrap_or(stopped);
        self.preparation += started - bound;
        self.used += stopped - started;
    }

    pub(crate) fn usage(&self) -> EarlierUsage {
        let core_hours =
            |time: Duration| f64::from(self.latest.cores()) * time.as_secs_f64() / 3600.0;
        EarlierUsage {
            core_hours: core_hours(self.used + self.preparation),
            preparation_core_hours: core_hours(self.preparation),
        }
    }
}
