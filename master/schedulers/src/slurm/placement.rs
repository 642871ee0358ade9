//! Where a placeholder may start. Slurm can prefer only node features, which belong to the site, so
//! both the allowed and the preferred hosts are expressed by excluding the others.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use topcluster_model::HostChoice;

use super::{control, hostlist};
use crate::commands::Client;
use crate::error::Result;
use crate::narrowing::{Confine, Confinement};

pub(super) struct Placer(pub Arc<Client>);

impl Placer {
    pub(super) fn exclusions(all: &[String], choice: &HostChoice) -> Confinement<String> {
        let all_but = |kept: &[String]| {
            let kept: HashSet<_> = kept.iter().collect();
            hostlist::compress(all.iter().filter(|host| !kept.contains(host)).map(String::as_str))
        };
        Confinement::of(choice, all_but)
    }
}

#[async_trait]
impl Confine for Placer {
    /// The host list to exclude.
    type Hosts = String;

    /// Slurm may put off a new job by `batch_sched_delay`, 3 s by default, and looks once a second.
    const PREFER_FOR: Duration = Duration::from_millis(4500);

    async fn confine(&self, id: &str, excluded: &String) -> Result<()> {
        control::update(&self.0, id, format!("ExcNodeList={excluded}")).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exclusions(allowed: &str, preferred: &str) -> (Option<String>, String) {
        let list = |names: &str| names.split_whitespace().map(String::from).collect::<Vec<_>>();
        let choice = HostChoice { allowed: list(allowed), preferred: Some(list(preferred)) };
        let Confinement { narrow, wide } = Placer::exclusions(&list("n1 n2 n3"), &choice);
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
