//! What was predicted of a job, and what came of it.

use serde::{Deserialize, Serialize};
use topcluster_api::Prediction;
use topcluster_engine::{HostId, Time};
use topcluster_predict::Target;

/// A job has overrun when it has taken this many times its prediction, and `START_SECONDS` more.
pub(super) const OVERRUN: f64 = 1.2;
/// For starting the processes, which no model describes.
const START_SECONDS: f64 = 2.0;

/// What was predicted of a job when it was sized.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Forecast {
    /// Jobs with the same digest correct each other's predictions.
    pub(super) model_digest: String,
    pub(super) parameters: Vec<(String, f64)>,
    pub(super) target: Target,
    pub(super) deadline: Option<f64>,
    pub(super) nodes: u32,
    pub(super) processes_each: u32,
    pub(super) seconds: f64,
    pub(super) simulations: usize,
    pub(super) corrected_by: usize,
}

/// A job that was sized and has run, by which its model is corrected.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SizedRun {
    pub(super) forecast: Forecast,
    /// Each node's host, and whether the node was a VM.
    pub(super) hosts: Vec<(HostId, bool)>,
    pub(super) seconds: f64,
    pub(crate) ended: Time,
}

impl Forecast {
    pub(crate) fn beside(&self, run_seconds: f64) -> Prediction {
        Prediction {
            nodes: self.nodes,
            processes: self.nodes * self.processes_each,
            seconds: self.seconds,
            deadline: self.deadline,
            corrected_by: self.corrected_by,
            overrun: run_seconds > self.seconds * OVERRUN + START_SECONDS,
        }
    }

    pub(crate) fn explain(&self) -> String {
        let Self { nodes, processes_each, seconds, simulations, corrected_by, .. } = self;
        let aim = match self.target {
            Target::Time => "the least time",
            Target::Efficiency => "the best efficiency",
            Target::Cost => "the fewest core-hours",
        };
        let deadline = self.deadline.map(|it| format!(" within {it} s")).unwrap_or_default();
        format!(
            "It was sized for {aim}{deadline}: {nodes} x {processes_each} processes, predicted to \
             take {seconds:.1} s (simulations: {simulations}; earlier runs that corrected its \
             model: {corrected_by})."
        )
    }
}
