//! What the master adds to a stored payload for one attempt.

use topcluster_engine::Job;
use topcluster_model::setup::Dialect;
use topcluster_protocol::node::Payload;
use topcluster_protocol::staging::permit;

use super::State;
use super::order_error::OrderError;
use crate::config::SchedulerKind;
use crate::submission::Submission;

/// `run` may be used on a login node, where `scancel` of a small number would end a real job.
const BEYOND_SLURMS_IDS: u64 = 2_000_000_000;

impl State {
    pub(super) fn payload_for(
        &self,
        job: &Job,
        array_id: Option<&str>,
    ) -> Result<Payload, OrderError> {
        let Submission { name, project, mut payload, .. } = self.submission(job.id)?;
        self.put_passwords_back(self.running_member(job.id), &mut payload.setup.staging)??;
        let token = self.secret.keeper_token(job.attempt.marked());
        payload.wall_time = payload.wall_time.filter(|_| !job.demand.is_batch_job);
        for transfer in &mut payload.setup.staging {
            transfer.permit = permit(&token, transfer);
        }
        let member = self.running_member(job.id);
        let sweep = self.sweep_of(member)?;
        payload.environment.extend(sweep.map(|id| ("TOPCLUSTER_ARRAY_ID".into(), id.to_string())));
        let Some(script) = &mut payload.setup.script else { return Ok(payload) };
        let id = job.attempt.hold_id.as_deref().map_or_else(|| member.to_string(), Into::into);
        let number = self.slurm_number(&id);
        let queue = job.demand.needs.queue.as_deref().map(String::from);
        let (fallbacks, exact) = match script.dialect {
            Dialect::Slurm => (
                vec![
                    ("SLURM_JOB_ID", number.clone()),
                    ("SLURM_JOBID", number),
                    ("SLURM_JOB_USER", Some(job.demand.owner.to_string())),
                    ("SLURM_JOB_ACCOUNT", project),
                    ("SLURM_JOB_PARTITION", queue),
                ],
                [
                    ("SLURM_JOB_NAME", Some(name)),
                    ("SLURM_ARRAY_JOB_ID", array_id.and_then(|id| self.slurm_number(id))),
                ],
            ),
            Dialect::Pbs => (
                vec![("PBS_JOBID", Some(id)), ("PBS_QUEUE", queue)],
                [("PBS_JOBNAME", Some(name)), ("PBS_ARRAY_ID", array_id.map(Into::into))],
            ),
        };
        let given = |(name, value): (&str, Option<String>)| Some((name.into(), value?));
        script.fallbacks.extend(fallbacks.into_iter().filter_map(given));
        // The placeholder's memory may include what a VM needs for itself.
        let memory = script.fallbacks.iter().filter(|(name, _)| name.starts_with("SLURM_MEM_PER"));
        let implied = self.engine.implied_memory_per_core_mib(job);
        let implied = implied.filter(|_| script.dialect == Dialect::Slurm);
        let implied = implied.map(|mib| ("SLURM_MEM_PER_CPU".into(), mib.to_string()));
        payload.environment.extend(memory.cloned().chain(implied));
        payload.environment.extend(exact.into_iter().filter_map(given));
        Ok(payload)
    }

    /// Other schedulers add to the number, after a dot.
    fn slurm_number(&self, id: &str) -> Option<String> {
        let number: u64 = id.split('.').next()?.parse().ok()?;
        let is_local = matches!(self.config.scheduler.kind, SchedulerKind::Local);
        Some((number + if is_local { BEYOND_SLURMS_IDS } else { 0 }).to_string())
    }
}
