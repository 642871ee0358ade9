//! Guests as PBS nodes. They belong to a queue that is made for their job, admits only its owner,
//! and is closed once that job is in it.
//!
//! ```text
//! queue (stopped) -> nodes -> all free -> qsub -> queue closed and started -> ... -> delete both
//! ```

use std::time::{Duration, Instant};

use super::batch::{self, INNER_WALL_TIME};
use super::client::{self, qmgr};
use super::records::Record;
use super::{control, digest, jobs};
use crate::commands::Client;
use crate::owner::Owner;
use crate::waiting::pause;
use crate::{GuestNode, InnerRequest, JobRole, SchedulerError, SchedulerJobId, refused};

/// With a digest, it fills the 15 characters that a queue's name may have.
const QUEUE_PREFIX: &str = "tc_";
const START_LIMIT: Duration = Duration::from_secs(90);
/// Creating a node marks all others down, usually for a second or two.
const BLINK_LIMIT: Duration = Duration::from_secs(10);
/// How long a job may take to end by itself, which PBS records as a success.
const COMPLETION_GRACE: Duration = Duration::from_secs(3);
const DELETION_LIMIT: Duration = Duration::from_secs(30);

/// Named after the job's first node, so that it can be found when only the nodes are known.
fn queue_of(site: &str, node: &str) -> String {
    format!("{QUEUE_PREFIX}{}", digest([site, node]))
}

pub(super) fn is_guest(node: &Record) -> bool {
    let digest = node.get("queue").strip_prefix(QUEUE_PREFIX);
    digest.is_some_and(|it| it.len() == 12 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

pub(super) async fn submit_inner(
    client: &Client,
    site: &str,
    job: &InnerRequest,
) -> Result<SchedulerJobId, SchedulerError> {
    let owner = Owner::look_up(&job.owner).await?;
    let first = job.nodes.first().ok_or_else(|| refused("an inner job needs a node"))?;
    let (queue, start) = (queue_of(site, &first.name), Instant::now());
    let is_this = |record: &Record| {
        jobs::sighting(record, site).is_some_and(|seen| {
            seen.role == JobRole::Inner && seen.attempt == job.attempt && seen.owner == owner.name
        })
    };
    let earlier = jobs::stat(client, &jobs_in(client, &queue).await?, false).await?;
    let id = match earlier.into_iter().find(is_this) {
        Some(earlier) => earlier.name,
        None => {
            register(client, site, &queue, job).await?;
            let options = batch::inner_options(job, site, &queue);
            batch::submit(client, &owner, &[], &options, &batch::inner_script(&owner)?).await?
        }
    };
    qmgr(client, &format!("set queue {queue} enabled=False"), &[]).await?;
    // Whatever else the owner slipped in while the queue was open.
    let mut others = jobs_in(client, &queue).await?;
    others.retain(|other| *other != id);
    control::cancel(client, &others).await?;
    qmgr(client, &format!("set queue {queue} started=True"), &[]).await?;
    await_start(client, &id, start).await.and(Ok(id))
}

async fn jobs_in(client: &Client, queue: &str) -> Result<Vec<SchedulerJobId>, SchedulerError> {
    let listed = client.call("qselect").args(["-q", queue]).answer().await?;
    Ok(jobs::ids(&listed.despite(&["Unknown queue"])?))
}

async fn register(
    client: &Client,
    site: &str,
    queue: &str,
    job: &InnerRequest,
) -> Result<(), SchedulerError> {
    let before = client::nodes(client).await?;
    // A second node on an address would never come up, and would block the first one's deletion.
    let clashes = |old: &&Record| {
        let is_like =
            |new: &GuestNode| old.name == new.name || old.is("Mom", &new.address.to_string());
        is_guest(old) && job.nodes.iter().any(is_like)
    };
    let leftovers: Vec<_> = before.iter().filter(clashes).map(|old| old.name.as_str()).collect();
    unregister(client, site, &leftovers).await?;

    qmgr(client, &format!("create queue {queue} queue_type=execution"), &["Duplicate", "exists"])
        .await?;
    let rules = format!(
        "set queue {queue} started=False,acl_user_enable=True,acl_users={},\
         resources_max.walltime={INNER_WALL_TIME},enabled=True",
        job.owner
    );
    qmgr(client, &rules, &[]).await?;
    for GuestNode { name, address, cores, memory_mib } in &job.nodes {
        let create = format!(
            "create node {name} Mom={address},queue={queue},resources_available.ncpus={cores},\
             resources_available.mem={memory_mib}mb"
        );
        qmgr(client, &create, &[]).await?;
    }
    await_nodes(client, job, &before).await
}

/// Also waits for the site's nodes to come back, so that the scheduling cycle which the inner job
/// starts serves the jobs that were submitted while they were down.
async fn await_nodes(
    client: &Client,
    job: &InnerRequest,
    before: &[Record],
) -> Result<(), SchedulerError> {
    let start = Instant::now();
    let was_up =
        |name: &str| before.iter().any(|old| old.name == name && !old.has("state", "down"));
    loop {
        let nodes = client::nodes(client).await?;
        let state =
            |name| nodes.iter().find(|it| it.name == name).map_or("gone", |it| it.get("state"));
        let unready = job.nodes.iter().find(|guest| state(guest.name.as_str()) != "free");
        let blinks = nodes.iter().any(|node| node.has("state", "down") && was_up(&node.name));
        match unready {
            None if !blinks || start.elapsed() > BLINK_LIMIT => return Ok(()),
            Some(GuestNode { name, .. }) if start.elapsed() > START_LIMIT => {
                return Err(refused(format!("{name} is {} after {START_LIMIT:?}", state(name))));
            }
            _ => pause(start).await,
        }
    }
}

/// Another job's new node may have marked this one's down just as it was considered.
async fn await_start(client: &Client, id: &str, start: Instant) -> Result<(), SchedulerError> {
    loop {
        let job = jobs::stat(client, &[id.into()], false).await?.pop();
        let Some(job) = job.filter(jobs::is_waiting) else { return Ok(()) };
        let comment = job.get("comment");
        if job.is("job_state", "H") || start.elapsed() > START_LIMIT * 2 {
            return Err(refused(format!("the inner job {id} did not start: {comment}")));
        }
        if !comment.is_empty() {
            client::start_cycle(client).await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        pause(start).await;
    }
}

/// Touches only nodes in our queues, whatever the names.
pub(super) async fn unregister(
    client: &Client,
    site: &str,
    names: &[&str],
) -> Result<(), SchedulerError> {
    if names.is_empty() {
        return Ok(());
    }
    let start = Instant::now();
    let (mut nodes, mut queues) = tokio::try_join!(client::nodes(client), client::queues(client))?;
    nodes.retain(|node| is_guest(node) && names.contains(&node.name.as_str()));
    let named: Vec<_> = names.iter().map(|name| queue_of(site, name)).collect();
    queues.retain(|it| {
        named.contains(&it.name) || nodes.iter().any(|node| node.is("queue", &it.name))
    });
    for Record { name: queue, .. } in &queues {
        // A queue that has lost its nodes runs its jobs on the site's hosts.
        qmgr(client, &format!("set queue {queue} enabled=False,started=False"), &[]).await?;
    }
    loop {
        match delete(client, &nodes, &queues).await {
            Err(SchedulerError::Refused { .. }) if start.elapsed() < DELETION_LIMIT => {}
            outcome => return outcome,
        }
        if start.elapsed() > COMPLETION_GRACE {
            for queue in &queues {
                control::force(client, &jobs_in(client, &queue.name).await?).await?;
            }
        }
        pause(start).await;
    }
}

async fn delete(
    client: &Client,
    nodes: &[Record],
    queues: &[Record],
) -> Result<(), SchedulerError> {
    for Record { name, .. } in nodes {
        qmgr(client, &format!("delete node {name}"), &["Unknown node"]).await?;
    }
    for Record { name, .. } in queues {
        qmgr(client, &format!("delete queue {name}"), &["Unknown queue"]).await?;
    }
    Ok(())
}
