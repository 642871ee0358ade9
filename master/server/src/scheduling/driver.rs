//! Choosing the scheduler's driver that master.toml names.

use std::sync::Arc;

use topcluster_machine::this_machine;
use topcluster_model::SchedulerKind;
use topcluster_schedulers::{Local, Pbs, PbsSettings, Scheduler, Slurm, SlurmSettings};

use crate::config::Config;

#[derive(Debug, thiserror::Error)]
#[error("`[scheduler]` must list at least one of Slurm's `partitions` or PBS's `queues`")]
pub struct NoPartitions;

pub(crate) fn driver(config: &Config) -> Result<Arc<dyn Scheduler>, NoPartitions> {
    let given = config.scheduler.clone();
    match given.kind {
        None => Ok(Arc::new(Local::new(this_machine().name))),
        _ if given.partitions.is_empty() => Err(NoPartitions),
        Some(SchedulerKind::Pbs) => Ok(Arc::new(Pbs::new(PbsSettings {
            host_set_resource: given.host_set_resource,
            register_guests: given.register_guests,
            requeue_at_head: given.requeue_at_head,
            ..PbsSettings::new(config.name.0.clone(), given.partitions)
        }))),
        Some(SchedulerKind::Slurm) => {
            let site = config.name.0.clone();
            let mut settings = SlurmSettings::new(site, given.partitions, given.virtual_partition);
            settings.guest_account = given.guest_account;
            settings.munge_key = given.munge_key.unwrap_or(settings.munge_key);
            settings.requeue_at_head = given.requeue_at_head;
            Ok(Arc::new(Slurm::new(settings)))
        }
    }
}
