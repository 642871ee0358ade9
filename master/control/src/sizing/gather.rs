//! Gathering what sizing needs: the model, the hosts, and the earlier runs that correct the model.
//!
//! Each owner has runs of their own, so that nobody can spoil another's predictions.

use sha2::{Digest, Sha256};
use topcluster_engine::Purpose;
use topcluster_jsdl::Document;
use topcluster_model::Exit;
use topcluster_predict::Model;
use tracing::warn;

use super::request::Origin;
use super::{SizedRun, SizingRequest};
use crate::error::refused;
use crate::jobs::End;
use crate::{CommandError, Control, Job, Outcome, RecordKey, Reply, Submitter};

const RUNS_PER_MODEL: usize = 8;
const RUNS_PER_OWNER: usize = 256;

impl Control {
    pub(crate) fn sizing_request(
        &mut self,
        owner: &Submitter,
        document: &Document,
    ) -> Result<Reply, CommandError> {
        let mut job = document.first().clone();
        let Some(mut sizing) = job.sizing.take() else { return Ok(Reply::Done) };
        if document.is_array() {
            return Err(refused(
                sizing.line,
                "a sweep cannot be sized; choose its size with `topcluster predict`",
            ));
        }
        self.adapt_to_run(&mut job);
        // Whatever would rule out every size is refused in the usual words.
        sizing.apply(&mut job.resources, 1, 1);
        job.resources.memory_mib.take_if(|_| sizing.total_memory_mib.is_some());
        let offer = self.offer();
        let demand = self.admit(owner, &offer, Purpose::Payload, &job, false)?.demand;

        let templates = self.resolve(&offer, &job.applications)?.named;
        let (file, model) = match (&sizing.model, templates.iter().find_map(|it| it.model())) {
            (Some(own), _) => (None, Model::from_element(own)),
            (None, Some((file, bytes))) => (Some(file.to_owned()), Model::read(bytes)),
            (None, None) => {
                let lack = "<Sizing> needs a <metapl> model in it, or an application whose template has one";
                return Err(refused(sizing.line, lack));
            }
        };
        let origin = Origin { line: sizing.line, file };
        let model = model.map_err(|error| CommandError::Refused(origin.blame(&error)))?;
        // Another version of the application may run at another speed.
        let labels = Vec::from_iter(demand.needs.applications().map(|app| &*app.label)).join(",");
        let digest = Sha256::new().chain_update(model.outline()).chain_update(labels).finalize();
        let model_digest = hex::encode(&digest[..16]);

        let is_remembered =
            |run: &SizedRun| self.config.keep.is_none_or(|keep| self.now - run.ended < keep);
        let runs = self.sized_runs.get(&owner.name).into_iter().flatten();
        let earlier =
            runs.filter(|run| run.forecast.model_digest == model_digest && is_remembered(run));
        Ok(Reply::Sizing(Box::new(SizingRequest {
            earlier: earlier.cloned().collect(),
            hosts: self.hosts_to_size_on(&demand, &mut sizing),
            network: self.measured_network(),
            budget: self.config.prediction.budget,
            wall_time: demand.wall_time,
            sizing,
            origin,
            model,
            model_digest,
        })))
    }

    /// A job that ran into its wall time counts too, or a model that is far too hopeful would stay so.
    pub(crate) fn learn_from(&mut self, job: &Job, End { outcome, at, run, .. }: &End) {
        let (
            Some(forecast),
            Some(started),
            Some(stopped),
            Outcome::Exited(Exit::Code(0) | Exit::TimedOut),
        ) = (&job.forecast, run.marks.started, run.marks.stopped, outcome)
        else {
            return;
        };
        let seconds = (stopped - started + job.earlier_run_time()).as_secs_f64();
        if forecast.beside(seconds).overrun {
            warn!(job = %job.id, "ran {seconds:.1} s, predicted {:.1} s", forecast.seconds);
        }
        let hosts = run.nodes.iter().map(|node| (node.host, node.image.is_some())).collect();
        let (runs, mut alike) = (self.sized_runs.entry(job.demand.owner.clone()).or_default(), 0);
        runs.insert(0, SizedRun { forecast: (**forecast).clone(), hosts, seconds, ended: *at });
        runs.retain(|run| {
            let is_alike = run.forecast.model_digest == forecast.model_digest;
            alike += usize::from(is_alike);
            run.seconds > 0.0 && (!is_alike || alike <= RUNS_PER_MODEL)
        });
        runs.truncate(RUNS_PER_OWNER);
        self.changed(RecordKey::SizedRuns(job.demand.owner.clone()));
    }
}
