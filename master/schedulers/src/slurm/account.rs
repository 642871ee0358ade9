//! The account of inner jobs. Limits and usage belong to an association, so a job there counts
//! against none of its owner's own.

use std::time::{Duration, Instant};

use topcluster_model::{SchedulerError, SchedulerJobId};

use crate::commands::Client;
use crate::error::Result;
use crate::waiting::pause;

/// slurmdbd tells the controller of a new association a moment later.
const PROPAGATION_LIMIT: Duration = Duration::from_secs(30);

/// Submits, and gives the owner an association if Slurm insists on one. It is tied to the guests'
/// partition, so that no other job can use it.
pub(super) async fn submit_in<F: Future<Output = Result<SchedulerJobId>>>(
    client: &Client,
    [account, partition, owner]: [&str; 3],
    submit: impl Fn() -> F,
) -> Result<SchedulerJobId> {
    let lacks_association = |outcome: &Result<_, _>| matches!(outcome, Err(SchedulerError::Refused { reason }) if reason.contains("Invalid account"));
    let mut outcome = submit().await;
    if !lacks_association(&outcome) {
        return outcome;
    }
    let add = client.call("sacctmgr").args(["--immediate", "add", "user", owner]);
    let add = add.args([format!("Account={account}"), format!("Partition={partition}")]);
    // Another of the owner's jobs may have added the association already.
    let answer = add.answer().await?;
    if let Some(error) = answer.error.filter(|_| !answer.output.contains("Nothing new added")) {
        return Err(error);
    }
    let start = Instant::now();
    while lacks_association(&outcome) && start.elapsed() < PROPAGATION_LIMIT {
        pause(start).await;
        outcome = submit().await;
    }
    outcome
}
