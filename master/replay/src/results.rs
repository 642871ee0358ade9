//! What a replay found, for each model and sweep point.

use serde::{Serialize, Serializer};

use crate::measured_costs::MeasuredCosts;
use crate::model::Model;
use crate::outcome::Outcome;
use crate::scenario::{Scenario, Setting};
use crate::summary::Summary;
use crate::trace::Trace;
use crate::workload::Requirements;

/// Results serialize as one object for each model, keyed by the model's name.
pub struct Results {
    /// The jobs that were replayed, as the scenario has changed them.
    pub trace: Trace,
    pub models: Vec<ModelResult>,
    pub(crate) scenario: Scenario,
    /// The requirements that the first seed drew.
    pub(crate) requirements: Requirements,
}

#[derive(Serialize)]
pub struct ModelResult {
    #[serde(skip)]
    pub model: Model,
    #[serde(flatten)]
    pub summary: Summary,
    /// The mean wait of the same jobs on the machine that wrote the log.
    pub recorded_mean_wait_s: Option<f64>,
    /// Only a live replay measures costs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub costs: Option<MeasuredCosts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sweep: Vec<SweepPoint>,
    /// Each job's outcome under the first seed.
    #[serde(skip)]
    pub outcomes: Vec<Outcome>,
}

#[derive(Serialize)]
pub struct SweepPoint {
    #[serde(flatten)]
    pub setting: Setting,
    #[serde(flatten)]
    pub summary: Summary,
}

impl Results {
    pub fn of(&self, model: Model) -> Option<&ModelResult> {
        self.models.iter().find(|result| result.model == model)
    }
}

impl Serialize for Results {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.models.iter().map(|result| (result.model, result)))
    }
}
