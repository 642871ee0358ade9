//! Changes to submitted jobs. A master that is not root makes them as each job's owner, because
//! Slurm has operators only where it has an accounting database.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::unistd::geteuid;
use topcluster_model::{SchedulerError, SchedulerJobId, Shape};

use super::batch::{is_job_id, minutes};
use super::inventory::{Node, parse_time};
use super::squeue::{self, Field};
use crate::commands::Client;
use crate::error::Result;
use crate::owner::Owner;
use crate::scheduler::{Restart, Trim};

const TOO_LATE: [&str; 3] = ["no longer pending", "already finished", "Invalid job id"];
/// Slurm fails a job that starts in the second of its requeue, whose credentials slurmd has revoked.
/// One more second allows for the difference between the controller's clock and ours.
const CREDENTIAL_GAP: Duration = Duration::from_secs(2);

/// Cancels as each job's owner, since Slurm's accounts record who cancelled a job.
pub(super) async fn cancel(client: &Client, ids: &[SchedulerJobId]) -> Result<()> {
    for id in ids {
        if let Some(owner) = owner_of(client, id).await? {
            let owner = Owner::look_up(&owner).await?;
            client.call_as(Some(&owner), "scancel").args(["--quiet", id]).run().await?;
        }
    }
    Ok(())
}

pub(super) async fn trim(client: &Client, trim: &Trim) -> Result<()> {
    let Some(shown) = show(client, &trim.id, "%l %e").await? else { return Ok(()) };
    let (limit, end) = shown.split_once(' ').unwrap_or_default();
    let wanted = trim.end.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() + 1;
    let is_untouched = parse_time(limit) == Some(Duration::from_secs(60 * minutes(trim.padded)));
    if !is_untouched || !end.parse().is_ok_and(|end: u64| wanted < end) {
        return Ok(());
    }
    // Slurm refuses an end that has passed by the time it is asked.
    let left = trim.end.duration_since(SystemTime::now()).unwrap_or_default().as_secs() + 2;
    update(client, &trim.id, format!("EndTime=now+{left}")).await
}

/// Slurm would also requeue a job that was cancelled, or that is being ended for an unknown reason.
pub(super) async fn retain(client: &Client, id: &str, restarts: u32) -> Result<()> {
    let fields: [Field<[String; 2]>; 2] =
        [("State", |row| &mut row[0]), ("RestartCnt", |row| &mut row[1])];
    let rows = squeue::list(client, &[format!("--jobs={id}")], &fields, unless_too_late).await?;
    let may_go_on = |[state, count]: &[String; 2]| {
        count.parse() == Ok(restarts)
            && ["RUNNING", "TIMEOUT", "PREEMPTED", "NODE_FAIL"].contains(&&**state)
    };
    if rows.first().is_some_and(may_go_on) {
        // The site's default may be that no job is requeued, and this one has asked for it.
        update(client, id, "Requeue=1".into()).await?;
        as_owner(client, id, &["requeue", id]).await?;
    }
    Ok(())
}

/// A requeued job would otherwise wait for two minutes.
pub(super) async fn restart(client: &Client, restart: &Restart, excluded: &str) -> Result<()> {
    let id = &restart.id;
    let shown = show(client, id, "%T %V").await?.unwrap_or_default();
    let Some(("PENDING", requeued)) = shown.split_once(' ') else { return Ok(()) };
    if restart.hosts.allowed.is_empty() {
        return as_owner(client, id, &["uhold", id]).await;
    }
    let requeued = requeued.parse().map(Duration::from_secs).ok();
    let age = requeued.and_then(|it| UNIX_EPOCH.checked_add(it)?.elapsed().ok());
    tokio::time::sleep(CREDENTIAL_GAP.saturating_sub(age.unwrap_or_default())).await;
    let mut words = vec![
        "update".into(),
        format!("JobId={id}"),
        format!("ExcNodeList={excluded}"),
        "StartTime=now".into(),
    ];
    if let Shape::Nodes { nodes, cores_each } = restart.shape {
        words.extend([format!("NumNodes={nodes}-{nodes}"), format!("MinCPUsNode={cores_each}")]);
    }
    as_owner(client, id, &Vec::from_iter(words.iter().map(String::as_str))).await?;
    if restart.may_release {
        as_owner(client, id, &["release", id]).await?;
    }
    Ok(())
}

/// A controller that lost its last starts repeats them, and drains each host that says it has the
/// job already. Nothing is wrong with such a host.
pub(super) async fn resume_after_repeated_starts(client: &Client, nodes: &mut [Node]) {
    let is_falsely_drained =
        |node: &&mut Node| node.is("DRAIN") && node.reason.as_deref() == Some("Duplicate jobid");
    for node in nodes.iter_mut().filter(is_falsely_drained) {
        let resume = ["update", &format!("NodeName={}", node.name), "State=UNDRAIN"];
        match client.call("scontrol").args(resume).run().await {
            Ok(_) => {
                tracing::info!(host = node.name, "resumed after Slurm repeated a job's start");
                node.state = node.state.replace("+DRAIN", "");
            }
            Err(error) => tracing::warn!(host = node.name, "stays drained: {error}"),
        }
    }
}

pub(super) async fn owner_of(client: &Client, id: &str) -> Result<Option<String>> {
    show(client, id, "%u").await
}

/// Given one id, squeue asks for that job alone. Given several, it loads the whole queue.
async fn show(client: &Client, id: &str, format: &str) -> Result<Option<String>> {
    if !is_job_id(id) {
        return Ok(None);
    }
    let squeue = client.call("squeue").args(["--noheader", "--all", "--states=all"]);
    let squeue = squeue.args([format!("--jobs={id}"), format!("--format={format}")]);
    let listed = unless_too_late(squeue.env("SLURM_TIME_FORMAT", "%s").run().await)?;
    Ok(listed.lines().next().map(Into::into))
}

pub(super) async fn update(client: &Client, id: &str, change: String) -> Result<()> {
    as_owner(client, id, &["update", &format!("JobId={id}"), &change]).await
}

/// Runs `scontrol` on a job, as its owner unless the master is root.
pub(super) async fn as_owner(client: &Client, id: &str, words: &[&str]) -> Result<()> {
    let mut actor = None;
    if !geteuid().is_root() {
        let Some(owner) = owner_of(client, id).await? else { return Ok(()) };
        actor = Some(Owner::look_up(&owner).await?);
    }
    unless_too_late(client.call_as(actor.as_ref(), "scontrol").args(words).run().await).map(drop)
}

pub(super) fn unless_too_late(outcome: Result<String>) -> Result<String> {
    match outcome {
        Err(SchedulerError::Refused { reason }) if TOO_LATE.iter().any(|s| reason.contains(s)) => {
            Ok(String::new())
        }
        outcome => outcome,
    }
}
