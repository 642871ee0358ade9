//! Counts of what has happened since the site began.

use serde::{Deserialize, Serialize};
use topcluster_engine::{Job, Obtained};

use super::State;
use super::status::{seconds, state};
use crate::store::{Store, StoreError, Table};
use crate::views::JobState;

const KEY: &str = "tallies";

/// Of the jobs that have ended.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tallies {
    pub(crate) completed: u64,
    pub(crate) failed: u64,
    pub(crate) cancelled: u64,
    pub(crate) requeues: u64,
    /// VMs, by how they were obtained.
    pub(crate) cold: u64,
    pub(crate) saved: u64,
    pub(crate) paused: u64,
    /// Spent in each of [`Tallies::PHASES`].
    pub(crate) seconds: [f64; 5],
}

impl Tallies {
    pub(crate) const PHASES: [&str; 5] = ["queued", "obtain", "deploy", "start", "run"];

    pub(super) fn load(store: &Store) -> Result<Self, StoreError> {
        Ok(store.get(Table::Meta, KEY)?.unwrap_or_default())
    }
}

impl State {
    pub(super) fn tally(&mut self, job: &Job) -> Result<(), StoreError> {
        // Its members have been counted.
        if self.sweep_summary(job.id)?.is_some() {
            return Ok(());
        }
        let (tallies, spent) = (&mut self.tallies, seconds(job));
        *match state(job) {
            JobState::Completed => &mut tallies.completed,
            JobState::Cancelled => &mut tallies.cancelled,
            _ => &mut tallies.failed,
        } += 1;
        tallies.requeues += job.faults.len() as u64;
        // A member that took over another's VM obtained none.
        for obtained in
            job.attempt.nodes.iter().filter_map(|node| node.obtained).filter(|_| spent.obtain > 0.0)
        {
            *match obtained {
                Obtained::Cold => &mut tallies.cold,
                Obtained::Saved => &mut tallies.saved,
                Obtained::Paused => &mut tallies.paused,
            } += 1;
        }
        let phases = [spent.queued, spent.obtain, spent.deploy, spent.start, spent.run];
        tallies.seconds.iter_mut().zip(phases).for_each(|(total, more)| *total += more);
        self.store.put(Table::Meta, KEY, &self.tallies)
    }
}
