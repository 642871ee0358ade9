//! Guests as PBS nodes. They belong to a queue that is made for their job, admits only its owner,
//! and is closed once that job is in it.
//!
//! ```text
//! queue (stopped) -> nodes -> all free -> qsub -> queue closed and started -> ... -> delete both
//! ```

use std::time::{Duration, Instant};

use topcluster_model::{JobRole, SchedulerError, SchedulerJobId};

use super::batch::{self, INNER_WALL_TIME};
use super::client::{self, qmgr};
use super::names::{is_guest, queue_of};
use super::records::Record;
use super::{control, jobs};
use crate::commands::Client;
use crate::error::{Result, refused};
use crate::owner::Owner;
use crate::scheduler::{GuestNode, InnerRequest};
use crate::waiting::pause;

const START_LIMIT: Duration = Duration::from_secs(90);
/// Creating a node marks all others down, usually for a second or two.
const BRIEF_DOWN_LIMIT: Duration = Duration::from_secs(10);
/// How long a job may take to end by itself, which PBS records as a success.
const COMPLETION_GRACE: Duration = Duration::from_secs(3);
const DELETION_LIMIT: Duration = Duration::from_secs(30);

pub(super) async fn submit_inner(client: &Client, job: &InnerRequest) -> Result<SchedulerJobId> {
    let owner = Owner::look_up(&job.owner).await?;
    let first = job.nodes.first().ok_or_else(|| refused("an inner job needs a node"))?;
    let (queue, start) = (queue_of(&client.site, &first.name), Instant::now());
    let is_this = |record: &Record| {
        jobs::read_job(record, &client.site).is_some_and(|seen| {
            seen.role == JobRole::Inner && seen.attempt == job.attempt && seen.owner == owner.name
        })
    };
    let earlier = jobs::stat(client, &jobs_in(client, &queue).await?, false).await?;
    let id = match earlier.into_iter().find(is_this) {
        Some(earlier) => earlier.name,
        None => {
            register(client, &queue, job).await?;
            let options = batch::inner_options(job, &client.site, &queue);
            batch::submit(client, &owner, &[], &options, &batch::inner_script(&owner)?).await?
        }
    };
    qmgr(client, &format!("set queue {queue} enabled=False"), &[]).await?;
    // Cancel any other job that the owner submitted while the queue was open.
    let mut others = jobs_in(client, &queue).await?;
    others.retain(|other| *other != id);
    control::cancel(client, &others).await?;
    qmgr(client, &format!("set queue {queue} started=True"), &[]).await?;
    await_start(client, &id, start).await.and(Ok(id))
}

async fn jobs_in(client: &Client, queue: &str) -> Result<Vec<SchedulerJobId>> {
    let listed = client.call("qselect").args(["-q", queue]).answer().await?;
    Ok(jobs::ids(&listed.ignoring(&["Unknown queue"])?))
}

async fn register(client: &Client, queue: &str, job: &InnerRequest) -> Result<()> {
    let before = client::nodes(client).await?;
    // A second node on an address would never come up, and would block the first one's deletion.
    let clashes = |old: &&Record| {
        let is_like =
            |new: &GuestNode| old.name == new.name || old.is("Mom", &new.address.to_string());
        is_guest(old) && job.nodes.iter().any(is_like)
    };
    let leftovers: Vec<_> = before.iter().filter(clashes).map(|old| old.name.clone()).collect();
    unregister(client, &leftovers).await?;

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
async fn await_nodes(client: &Client, job: &InnerRequest, before: &[Record]) -> Result<()> {
    let start = Instant::now();
    let was_up =
        |name: &str| before.iter().any(|old| old.name == name && !old.has("state", "down"));
    loop {
        let nodes = client::nodes(client).await?;
        let state =
            |name| nodes.iter().find(|it| it.name == name).map_or("gone", |it| it.get("state"));
        let unready = job.nodes.iter().find(|guest| state(guest.name.as_str()) != "free");
        let is_any_down = nodes.iter().any(|node| node.has("state", "down") && was_up(&node.name));
        match unready {
            None if !is_any_down || start.elapsed() > BRIEF_DOWN_LIMIT => return Ok(()),
            Some(GuestNode { name, .. }) if start.elapsed() > START_LIMIT => {
                return Err(refused(format!("{name} is {} after {START_LIMIT:?}", state(name))));
            }
            _ => pause(start).await,
        }
    }
}

/// Asks for new cycles, since another job's new node may have marked this job's nodes down.
async fn await_start(client: &Client, id: &str, start: Instant) -> Result<()> {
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
pub(super) async fn unregister(client: &Client, names: &[String]) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let start = Instant::now();
    let (mut nodes, mut queues) = tokio::try_join!(client::nodes(client), client::queues(client))?;
    nodes.retain(|node| is_guest(node) && names.contains(&node.name));
    let named: Vec<_> = names.iter().map(|name| queue_of(&client.site, name)).collect();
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

async fn delete(client: &Client, nodes: &[Record], queues: &[Record]) -> Result<()> {
    for Record { name, .. } in nodes {
        qmgr(client, &format!("delete node {name}"), &["Unknown node"]).await?;
    }
    for Record { name, .. } in queues {
        qmgr(client, &format!("delete queue {name}"), &["Unknown queue"]).await?;
    }
    Ok(())
}
