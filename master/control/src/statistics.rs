//! How busy the site is, and what it has done since it began.

use serde::{Deserialize, Serialize};
use topcluster_api::JobState;
use topcluster_engine::Time;
use topcluster_model::Obtained;

use crate::Job;
use crate::jobs::End;

/// These count the jobs that have ended, with an array's members in place of the array.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    pub completed: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub requeues: u64,
    /// VMs, by how they were obtained.
    pub cold: u64,
    pub saved: u64,
    pub paused: u64,
    /// The time spent in each of [`Counters::PHASES`].
    pub seconds: [f64; 5],
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub at: Time,
    /// An array counts once for each member that has been made.
    pub queued: u64,
    pub active: u64,
    /// The cores of the hosts that are up.
    pub cores: u64,
    #[serde(rename = "held_cores")]
    pub allocated_cores: u64,
    pub running_vms: u64,
    pub pooled_vms: u64,
}

impl Counters {
    pub const PHASES: [&str; 5] = ["queued", "obtain", "deploy", "start", "run"];

    pub(crate) fn count(&mut self, job: &Job, End { outcome, run, at, .. }: &End) {
        *match outcome.state() {
            JobState::Completed => &mut self.completed,
            JobState::Cancelled => &mut self.cancelled,
            _ => &mut self.failed,
        } += 1;
        self.requeues += job.faults.len() as u64;
        let spent = run.seconds(job.submitted, *at);
        // A member that took over another's VM obtained none.
        for obtained in
            run.nodes.iter().filter_map(|node| node.obtained).filter(|_| spent.obtain > 0.0)
        {
            *match obtained {
                Obtained::Cold => &mut self.cold,
                Obtained::Saved => &mut self.saved,
                Obtained::Paused => &mut self.paused, // The pool had no part in that.
                Obtained::Checkpoint => continue,
            } += 1;
        }
        let phases = [spent.queued, spent.obtain, spent.deploy, spent.start, spent.run];
        self.seconds.iter_mut().zip(phases).for_each(|(total, more)| *total += more);
    }
}
