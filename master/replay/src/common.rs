//! The jobs that all models ran. A model that skips jobs has an easier load, so only these compare.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::outcome::{Fate, Outcome};
use crate::setup::Setup;
use crate::statistics::ratio;
use crate::summary::Summary;
use crate::workload::JobNeeds;

/// A model's figures when it is given only the jobs that all models ran.
#[derive(Serialize)]
pub struct Common {
    #[serde(flatten)]
    pub summary: Summary,
    /// What the same jobs waited while the model ran all that it could.
    pub mean_wait_among_all_s: f64,
    /// Under the first seed, unless they are the same as with all jobs.
    #[serde(skip)]
    pub(crate) outcomes: Option<Vec<Outcome>>,
}

/// A site refuses a job by its needs and its cores alone.
type Kind = (JobNeeds, u32);

fn kind(setup: &Setup<'_>, position: usize) -> Kind {
    (setup.requirements.by_job[position], setup.trace.jobs[position].cores)
}

/// What one run did with each kind of job. Unlike its outcomes, this is small enough to keep.
#[derive(Default)]
pub(crate) struct Tally {
    refused: FxHashSet<Kind>,
    /// The sum of the completed jobs' waits, and their number.
    waits: FxHashMap<Kind, (f64, f64)>,
}

/// The kinds of job that some model refused, under one seed.
pub(crate) struct LeftOut(FxHashSet<Kind>);

impl Tally {
    pub(crate) fn new(setup: &Setup<'_>, outcomes: &[Outcome]) -> Self {
        let mut tally = Self::default();
        for (position, outcome) in outcomes.iter().enumerate() {
            let kind = kind(setup, position);
            if outcome.fate == Fate::Refused {
                tally.refused.insert(kind);
                continue;
            }
            let (sum, count) = tally.waits.entry(kind).or_default();
            if outcome.is_completed() {
                (*sum, *count) = (*sum + outcome.wait(), *count + 1.0);
            }
        }
        tally
    }

    pub(crate) fn ran_any(&self, LeftOut(kinds): &LeftOut) -> bool {
        kinds.iter().any(|kind| self.waits.contains_key(kind))
    }

    pub(crate) fn mean_wait_without(&self, LeftOut(kinds): &LeftOut) -> f64 {
        let waits = self.waits.iter().filter(|(kind, _)| !kinds.contains(kind)).map(|(_, it)| it);
        let (sum, count) = waits.fold((0.0, 0.0), |all, one| (all.0 + one.0, all.1 + one.1));
        ratio(sum, count)
    }
}

impl LeftOut {
    pub(crate) fn of<'a>(tallies: impl Iterator<Item = &'a Tally>) -> Self {
        Self(tallies.flat_map(|tally| &tally.refused).copied().collect())
    }

    pub(crate) fn has(&self, setup: &Setup<'_>, position: usize) -> bool {
        self.0.contains(&kind(setup, position))
    }
}
