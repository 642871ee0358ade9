//! What a replay found, for each model and sweep point.

use serde::{Serialize, Serializer};

use crate::breakdown::Breakdown;
use crate::common::Common;
use crate::mapping::Mapping;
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
    pub(crate) mapping: Mapping,
    /// The requirements that the first seed drew.
    pub(crate) requirements: Requirements,
}

#[derive(Serialize)]
pub struct ModelResult {
    #[serde(skip)]
    pub model: Model,
    #[serde(flatten)]
    pub summary: Summary,
    /// A live replay has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub common: Option<Common>,
    #[serde(flatten)]
    pub breakdown: Breakdown,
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

impl ModelResult {
    fn comparable(&self) -> Option<&Common> {
        self.common.as_ref().filter(|common| common.summary.jobs > 0)
    }

    /// The figures on the jobs that all models ran, if there are any.
    pub(crate) fn compared(&self) -> &Summary {
        self.comparable().map_or(&self.summary, |common| &common.summary)
    }

    pub(crate) fn compared_outcomes(&self) -> &[Outcome] {
        self.comparable().and_then(|common| common.outcomes.as_ref()).unwrap_or(&self.outcomes)
    }
}

impl Results {
    /// How many jobs all models ran, if they ran some and one of them ran more.
    pub(crate) fn common_jobs(&self) -> Option<u64> {
        let mut differing =
            self.models.iter().filter(|it| it.compared().skipped != it.summary.skipped);
        differing.next().map(|result| result.compared().jobs)
    }

    pub fn of(&self, model: Model) -> Option<&ModelResult> {
        self.models.iter().find(|result| result.model == model)
    }
}

impl Serialize for Results {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.models.iter().map(|result| (result.model, result)))
    }
}
