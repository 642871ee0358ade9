//! Ending jobs, and moving one to the head of its queue.

use topcluster_model::SchedulerJobId;

use super::jobs::{self, GONE};
use crate::commands::Client;
use crate::error::Result;

const IDS_PER_CALL: usize = 1000;
const DEAD_MOM: &str = "could not connect to MOM";
/// PBS says this of a job that is ending already, or that has started.
const WRONG_STATE: &str = "invalid for state";

/// A job whose first MoM is gone would run on in PBS's eyes, so it is deleted by force.
pub(super) async fn cancel(client: &Client, ids: &[SchedulerJobId]) -> Result<()> {
    let ids: Vec<_> = ids.iter().filter(|id| jobs::is_job_id(id)).collect();
    for ids in ids.chunks(IDS_PER_CALL) {
        let answer = client.call("qdel").args(ids).answer().await?;
        let stuck = answer.messages.iter().filter(|line| line.contains(DEAD_MOM));
        let stuck: Vec<_> = stuck.filter_map(|it| it.rsplit(' ').next()).map(Into::into).collect();
        force(client, &stuck).await?;
        answer.ignoring(&[GONE[0], GONE[1], WRONG_STATE, DEAD_MOM])?;
    }
    Ok(())
}

pub(super) async fn force(client: &Client, ids: &[SchedulerJobId]) -> Result<()> {
    if !ids.is_empty() {
        client.call("qdel").args(["-W", "force"]).args(ids).answer().await?.ignoring(&GONE)?;
    }
    Ok(())
}

/// `qorder` swaps two jobs, so the others keep their order only if ours passes them one by one.
pub(super) async fn move_to_head(client: &Client, queue: &str, id: &str) -> Result<()> {
    let waiting = jobs::ids(&client.call("qselect").args(["-q", queue, "-s", "Q"]).run().await?);
    let place = waiting.iter().position(|other| other == id).unwrap_or(0);
    for other in waiting[..place].iter().rev() {
        let swap = client.call("qorder").args([id, other]).answer().await?;
        swap.ignoring(&[GONE[0], GONE[1], WRONG_STATE])?;
    }
    Ok(())
}
