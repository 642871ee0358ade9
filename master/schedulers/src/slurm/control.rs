//! Changes to submitted jobs. A master that is not root makes them as each job's owner, because
//! Slurm has operators only where it has an accounting database.

use std::collections::BTreeMap;

use super::batch::is_job_id;
use super::client::Client;
use crate::owner::Owner;
use crate::{SchedulerError, SchedulerJobId};

const IDS_PER_CALL: usize = 1000;
const TOO_LATE: [&str; 3] = ["no longer pending", "already finished", "Invalid job id"];

pub(super) async fn cancel(client: &Client, ids: &[SchedulerJobId]) -> Result<(), SchedulerError> {
    let ids: Vec<_> = ids.iter().filter(|id| is_job_id(id)).cloned().collect();
    for ids in ids.chunks(IDS_PER_CALL) {
        for (actor, ids) in by_actor(client, ids).await? {
            client.call_as(actor.as_ref(), "scancel").args(["--quiet"]).args(ids).run().await?;
        }
    }
    Ok(())
}

pub(super) async fn exclude(client: &Client, id: &str, hosts: &str) -> Result<(), SchedulerError> {
    for (actor, _) in by_actor(client, &[id.into()]).await? {
        let update = ["update".into(), format!("JobId={id}"), format!("ExcNodeList={hosts}")];
        unless_too_late(client.call_as(actor.as_ref(), "scontrol").args(update).run().await)?;
    }
    Ok(())
}

/// The jobs, grouped by the user as whom to change them. `None` is the master itself.
async fn by_actor(
    client: &Client,
    ids: &[SchedulerJobId],
) -> Result<Vec<(Option<Owner>, Vec<SchedulerJobId>)>, SchedulerError> {
    if nix::unistd::geteuid().is_root() {
        return Ok(vec![(None, ids.into())]);
    }
    let options = ["--noheader", "--all", "--format=%A %u", &format!("--jobs={}", ids.join(","))];
    let listed = unless_too_late(client.call("squeue").args(options).run().await)?;
    let mut owned = BTreeMap::<_, Vec<_>>::new();
    for (id, owner) in listed.lines().filter_map(|line| line.split_once(' ')) {
        owned.entry(owner).or_default().push(id.into());
    }
    let mut groups = Vec::new();
    for (owner, ids) in owned {
        groups.push((Some(Owner::look_up(owner).await?), ids));
    }
    Ok(groups)
}

fn unless_too_late(outcome: Result<String, SchedulerError>) -> Result<String, SchedulerError> {
    match outcome {
        Err(SchedulerError::Refused { reason }) if TOO_LATE.iter().any(|s| reason.contains(s)) => {
            Ok(String::new())
        }
        outcome => outcome,
    }
}
