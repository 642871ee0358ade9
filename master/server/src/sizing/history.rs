//! The finished jobs by which a model is corrected. Each owner has their own, so that nobody can
//! spoil another's predictions.

use sha2::{Digest, Sha256};
use topcluster_engine::{Demand, Ending, HostId, Job};
use topcluster_model::{Exit, JobId};
use topcluster_predict::Model;
use tracing::warn;

use crate::state::State;
use crate::store::{StoreError, Table};

const RUNS_PER_MODEL: usize = 8;
const RUNS_PER_OWNER: usize = 256;

/// Models' digests and jobs, the latest first.
type History = Vec<(String, JobId)>;

pub(super) struct EarlierRun {
    pub(super) parameters: Vec<(String, f64)>,
    /// Each with whether the node was a VM.
    pub(super) hosts: Vec<(HostId, bool)>,
    pub(super) processes_each: u32,
    pub(super) seconds: f64,
}

/// Another version of the application may run at another speed.
pub(super) fn digest(model: &Model, demand: &Demand) -> String {
    let application = demand.needs.application().map_or("", |app| &app.label);
    hex::encode(
        &Sha256::new().chain_update(model.outline()).chain_update(application).finalize()[..16],
    )
}

/// A job that ran into its wall time counts too, or a model that is far too hopeful would stay so.
fn measured_seconds(job: &Job) -> Option<f64> {
    let marks = job.attempt.marks;
    let counts = matches!(job.attempt.ending, Some(Ending::Exited(Exit::Code(0) | Exit::TimedOut)));
    Some((marks.stopped? - marks.started?).as_secs_f64()).filter(|seconds| counts && *seconds > 0.0)
}

impl State {
    fn history(&self, owner: &str) -> Result<History, StoreError> {
        Ok(self.store.get(Table::SizedRuns, owner)?.unwrap_or_default())
    }

    /// For any job that has ended.
    pub(crate) fn learn_from(&mut self, job: &Job) -> Result<(), StoreError> {
        let Some(seconds) = measured_seconds(job) else { return Ok(()) };
        let Some(forecast) = self.description(job.id)?.forecast else { return Ok(()) };
        if forecast.beside(seconds).overrun {
            warn!(job = %job.id, "ran {seconds:.1} s, predicted {:.1} s", forecast.seconds);
        }
        let (mut history, mut alike) = (self.history(&job.demand.owner)?, 0);
        history.retain(|(digest, _)| {
            let is_alike = *digest == forecast.model_digest;
            alike += usize::from(is_alike);
            !is_alike || alike < RUNS_PER_MODEL
        });
        history.insert(0, (forecast.model_digest, job.id));
        history.truncate(RUNS_PER_OWNER);
        self.store.put(Table::SizedRuns, &*job.demand.owner, &history)
    }

    /// Without those whose jobs have been forgotten.
    pub(super) fn earlier_runs(
        &self,
        owner: &str,
        model_digest: &str,
    ) -> Result<Vec<EarlierRun>, StoreError> {
        let mut runs = Vec::new();
        for (_, id) in self.history(owner)?.into_iter().filter(|run| run.0 == model_digest) {
            if let Some(job) = self.job(id)?
                && let Some(seconds) = measured_seconds(&job)
                && let Some(forecast) = self.description(id)?.forecast
            {
                let hosts = job.attempt.nodes.iter().map(|node| (node.host, node.image.is_some()));
                runs.push(EarlierRun {
                    parameters: forecast.parameters,
                    hosts: hosts.collect(),
                    processes_each: forecast.processes_each,
                    seconds,
                });
            }
        }
        Ok(runs)
    }
}
