//! Chooses the size of a job that leaves it open, by simulating its model on this site.
//!
//! ```text
//! state: the model, the hosts, earlier runs -> a thread: correct, search -> state: accept the job
//! ```

mod history;
mod question;
mod settings;
mod site;

use serde::{Deserialize, Serialize};
use topcluster_engine::{Name, Purpose};
use topcluster_jsdl::{JobDescription, Located};
use topcluster_predict::{Model, Target};

pub(crate) use settings::Settings;

use crate::state::State;
use crate::submission::{SubmitError, refused};
use crate::views::{Prediction, Problem};
use question::Question;

/// A job has overrun when it has taken this many times its prediction, and `START_SECONDS` more.
const OVERRUN: f64 = 1.2;
/// For starting the processes, which no model describes.
const START_SECONDS: f64 = 2.0;

/// Kept with the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Forecast {
    /// Jobs with the same one correct each other's predictions.
    model_digest: String,
    parameters: Vec<(String, f64)>,
    target: Target,
    deadline: Option<f64>,
    nodes: u32,
    processes_each: u32,
    seconds: f64,
    simulations: usize,
    corrected_by: usize,
}

pub(crate) struct Choice {
    forecast: Forecast,
    /// Those that are fast enough for the prediction to hold, unless all are.
    hosts: Option<Vec<String>>,
    /// The prediction is for several hosts of one latency group.
    needs_one_group: bool,
    warnings: Vec<Problem>,
}

impl Choice {
    pub(crate) fn apply(self, job: &mut JobDescription, warnings: &mut Vec<Problem>) -> Forecast {
        let Self { forecast, hosts, .. } = self;
        if let Some(sizing) = job.sizing.take() {
            sizing.apply(&mut job.resources, forecast.nodes, forecast.processes_each);
            let hosts = hosts.map(|value| Located { value, line: sizing.line });
            job.resources.hosts = hosts.or(job.resources.hosts.take());
        }
        job.closeness.communication_heavy |= self.needs_one_group;
        warnings.extend(self.warnings);
        forecast
    }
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

impl State {
    /// All that sizing needs to know, unless the job has its size.
    pub(crate) fn sizing_question(
        &mut self,
        owner: &str,
        groups: &[Name],
        mut job: JobDescription,
    ) -> Result<Option<Question>, SubmitError> {
        let Some(mut sizing) = job.sizing.take() else { return Ok(None) };
        // Whatever would rule out every size is refused in the usual words.
        sizing.apply(&mut job.resources, 1, 1);
        job.resources.memory_mib.take_if(|_| sizing.total_memory_mib.is_some());
        let (demand, submission) = self.admit(owner, groups, Purpose::Payload, &job)?;

        let (file, model) = match (&sizing.model, &submission.templates) {
            (Some(own), _) => (None, Some(Model::from_element(own))),
            (None, Some(pinned)) => {
                let stack = self.repository.stack(&self.store, pinned);
                let stack = stack.map_err(|error| refused(sizing.line, error.to_string()))?;
                let found = stack.members().last().and_then(|top| top.template.model());
                found.map(|(file, bytes)| (file.to_owned(), Model::read(bytes))).unzip()
            }
            (None, None) => (None, None),
        };
        let origin = question::Origin { line: sizing.line, file };
        let lack =
            "<Sizing> needs a <metapl> model in it, or an application whose template has one";
        let model = model.ok_or_else(|| refused(sizing.line, lack))?;
        let model = model.map_err(|error| SubmitError::Refused(origin.blame(&error)))?;

        let model_digest = history::digest(&model, &demand);
        let hosts = self.hosts_to_size_on(&demand, &mut sizing);
        Ok(Some(Question {
            earlier: self.earlier_runs(owner, &model_digest)?,
            site: self.measured_site(),
            budget: self.config.prediction.budget,
            wall_time: demand.wall_time,
            sizing,
            origin,
            model,
            model_digest,
            hosts,
        }))
    }
}
