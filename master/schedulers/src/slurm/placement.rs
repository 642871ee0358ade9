//! Where a hold may start. Slurm can prefer only node features, which are the site's to give, so
//! a hold is confined to the preferred hosts for a moment and then widened.
//!
//! ```text
//! narrow --PATIENCE--> wide      a revision starts over, and voids the widening that was due
//! ```

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use topcluster_model::AttemptId;

use super::client::Client;
use super::hostlist;
use super::turns::{Turn, Turns};
use crate::{HoldRequest, HostChoice, JobRole, SchedulerError, Sighting, lock};

/// Slurm may put off a new job by `batch_sched_delay`, 3 s by default, and looks once a second.
const PATIENCE: Duration = Duration::from_millis(4500);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How long after an unanswered submission its job may still turn up.
const DOUBT: Duration = Duration::from_secs(3600);

/// Host lists to exclude.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Exclusions {
    /// Absent if the preference makes no difference.
    pub narrow: Option<String>,
    pub wide: String,
}

pub(super) struct Placement {
    client: Arc<Client>,
    turns: Turns,
    /// Narrow holds whose submission was not answered, by attempt and owner.
    in_doubt: Mutex<HashMap<(AttemptId, String), (Instant, String)>>,
}

impl Exclusions {
    pub(super) fn new(all: &[String], choice: &HostChoice) -> Self {
        let all_but = |kept: &HashSet<&String>| {
            hostlist::compress(all.iter().filter(|host| !kept.contains(host)).map(String::as_str))
        };
        let allowed: HashSet<_> = choice.allowed.iter().collect();
        let preferred: HashSet<_> =
            choice.preferred.iter().filter(|host| allowed.contains(host)).collect();
        let wide = all_but(&allowed);
        let narrow = (!preferred.is_empty()).then(|| all_but(&preferred));
        Self { narrow: narrow.filter(|narrow| *narrow != wide), wide }
    }
}

impl Placement {
    pub(super) fn new(client: Arc<Client>) -> Self {
        Self { client, turns: Turns::default(), in_doubt: Mutex::default() }
    }

    pub(super) fn widen_soon(&self, id: &str, wide: String) {
        self.spawn_widening(self.turns.take(id), id.into(), wide);
    }

    pub(super) fn widen_if_seen(&self, hold: &HoldRequest, wide: String) {
        lock(&self.in_doubt).insert((hold.attempt, hold.owner.clone()), (Instant::now(), wide));
    }

    pub(super) fn notice(&self, sightings: &[Sighting]) {
        let mut in_doubt = lock(&self.in_doubt);
        in_doubt.retain(|_, (since, _)| since.elapsed() < DOUBT);
        if in_doubt.is_empty() {
            return;
        }
        for hold in sightings.iter().filter(|job| job.role == JobRole::Hold) {
            if let Some((_, wide)) = in_doubt.remove(&(hold.attempt, hold.owner.clone())) {
                self.widen_soon(&hold.id, wide);
            }
        }
    }

    pub(super) async fn revise(&self, id: &str, hosts: Exclusions) -> Result<(), SchedulerError> {
        let turn = self.turns.take(id);
        let Some(narrow) = hosts.narrow else {
            return exclude(&self.client, &turn, id, &hosts.wide).await;
        };
        match exclude(&self.client, &turn, id, &narrow).await {
            Err(SchedulerError::Refused { .. }) => {
                exclude(&self.client, &turn, id, &hosts.wide).await
            }
            narrowed_or_in_doubt => {
                self.spawn_widening(turn, id.into(), hosts.wide);
                narrowed_or_in_doubt
            }
        }
    }

    fn spawn_widening(&self, turn: Turn, id: String, wide: String) {
        let client = Arc::downgrade(&self.client);
        tokio::spawn(async move {
            tokio::time::sleep(PATIENCE).await;
            while let Some(client) = client.upgrade() {
                match exclude(&client, &turn, &id, &wide).await {
                    Ok(()) => return,
                    Err(error @ SchedulerError::Refused { .. }) => {
                        return tracing::warn!(
                            "Slurm job {id} stays on its preferred hosts: {error}"
                        );
                    }
                    Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
                }
            }
        });
    }
}

async fn exclude(
    client: &Client,
    turn: &Turn,
    id: &str,
    hosts: &str,
) -> Result<(), SchedulerError> {
    const TOO_LATE: [&str; 3] = ["no longer pending", "already finished", "Invalid job id"];
    let _alone = turn.wait().await;
    if turn.is_superseded() {
        return Ok(());
    }
    let update = ["update".into(), format!("JobId={id}"), format!("ExcNodeList={hosts}")];
    match client.call("scontrol").args(update).run().await {
        Err(SchedulerError::Refused { reason }) if TOO_LATE.iter().any(|s| reason.contains(s)) => {
            Ok(())
        }
        outcome => outcome.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exclusions(allowed: &str, preferred: &str) -> (Option<String>, String) {
        let list = |names: &str| names.split_whitespace().map(String::from).collect::<Vec<_>>();
        let choice = HostChoice { allowed: list(allowed), preferred: list(preferred) };
        let Exclusions { narrow, wide } = Exclusions::new(&list("n1 n2 n3"), &choice);
        (narrow, wide)
    }

    #[test]
    fn a_host_that_the_master_did_not_name_is_excluded() {
        assert_eq!(exclusions("n1 n2 gone", "n1"), (Some("n[2-3]".into()), "n3".into()));
    }

    #[test]
    fn a_preference_that_changes_nothing_costs_no_widening() {
        assert_eq!(exclusions("n1 n2 n3", ""), (None, String::new()));
        assert_eq!(exclusions("n1 n2", "n2 n1"), (None, "n3".into()));
        assert_eq!(exclusions("n1 n2", "n3"), (None, "n3".into()));
    }
}
