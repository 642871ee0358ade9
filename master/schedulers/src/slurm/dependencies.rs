//! Dependencies on jobs that the controller has forgotten.
//!
//! A placeholder may be submitted long after its job. If the other job ended over `MinJobAge` ago,
//! Slurm 22.05 counts `afterok` and `afternotok` on it as met, and later releases refuse them.

use topcluster_model::SchedulerError;

use super::control::owner_of;
use crate::commands::Client;
use crate::error::{Result, refused};

const OPTION: &str = "--dependency=";
const FAILURES: [&str; 8] = [
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "DEADLINE",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "NODE_FAIL",
    "BOOT_FAIL",
];

enum Verdict {
    /// The controller will evaluate the term.
    Open,
    Met,
    Never(&'static str),
}

/// Leaves in `options` only the terms that the controller can judge.
pub(super) async fn settle(client: &Client, options: &mut Vec<String>) -> Result<()> {
    let Some(at) = options.iter().position(|it| it.starts_with(OPTION)) else { return Ok(()) };
    let option = options.remove(at);
    let (any, mut open, mut never) = (option.contains('?'), Vec::new(), None);
    for term in option[OPTION.len()..].split([',', '?']) {
        match judge(client, term).await? {
            Verdict::Open => open.push(term),
            Verdict::Met if any => return Ok(()),
            Verdict::Met => {}
            Verdict::Never(cause) => {
                never = Some(refused(format!("the dependency {term} {cause}")))
            }
        }
    }
    if let Some(refusal) = never.filter(|_| !any || open.is_empty()) {
        return Err(refusal);
    }
    let joined = open.join(if any { "?" } else { "," });
    options.extend((!open.is_empty()).then(|| format!("{OPTION}{joined}")));
    Ok(())
}

async fn judge(client: &Client, term: &str) -> Result<Verdict> {
    let Some((kind @ ("afterok" | "afternotok"), job)) = term.split_once(':') else {
        return Ok(Verdict::Open);
    };
    if owner_of(client, job.split('_').next().unwrap_or(job)).await?.is_some() {
        return Ok(Verdict::Open);
    }
    let sacct = client.call("sacct").args(["--allocations", "--noheader", "--parsable2"]);
    let jobs = format!("--jobs={}", job.trim_end_matches("_*"));
    let states = match sacct.args(["--format=State", &jobs]).run().await {
        // The site keeps no accounts.
        Err(SchedulerError::Refused { .. }) => String::new(),
        states => states?,
    };
    let is_failure = |state: &&str| FAILURES.iter().any(|it| state.starts_with(it));
    let (failed, others): (Vec<_>, Vec<_>) = states.lines().partition(is_failure);
    Ok(if states.is_empty() || others.iter().any(|state| *state != "COMPLETED") {
        Verdict::Never("names a job whose end Slurm no longer knows")
    } else if failed.is_empty() == (kind == "afterok") {
        Verdict::Met
    } else {
        Verdict::Never("can no longer be met")
    })
}
