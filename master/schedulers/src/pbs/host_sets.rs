//! Sets of hosts as values of a resource that the site has made for us. PBS can then choose freely
//! within a set, which it has no other way to do.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::client::qmgr;
use super::inventory::Host;
use super::names::digest;
use super::records::Record;
use crate::commands::Client;
use crate::error::Result;

/// A label that no placeholder has used for this long is taken off its hosts.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const VNODES_PER_COMMAND: usize = 100;

pub(super) struct HostSets {
    pub resource: String,
    client: Arc<Client>,
    /// Sets this site's labels apart from another's on the same server.
    prefix: String,
    last_used: HashMap<String, Instant>,
}

impl HostSets {
    pub(super) fn new(resource: String, client: Arc<Client>) -> Self {
        Self { resource, prefix: format!("{}_", client.site), client, last_used: HashMap::new() }
    }

    /// Returns the label that exactly these hosts have.
    pub(super) async fn label(&mut self, members: Vec<&mut Host>) -> Result<String> {
        let names = members.iter().map(|host| host.name.as_str());
        let label = format!("{}{}", self.prefix, digest(names));
        self.last_used.insert(label.clone(), Instant::now());
        let pair = (self.resource.clone(), label.clone());
        let lacking: Vec<_> = members.into_iter().filter(|it| !it.labels.contains(&pair)).collect();
        let vnodes: Vec<_> = lacking.iter().flat_map(|host| host.vnodes.clone()).collect();
        self.change(&vnodes, "+=", &label).await?;
        for host in lacking {
            host.labels.insert(pair.clone());
        }
        Ok(label)
    }

    /// `live` must be all of our jobs that have not ended.
    pub(super) async fn tidy(&mut self, hosts: &mut [Host], live: &[Record]) -> Result<()> {
        let (now, key) = (Instant::now(), format!("{}=", self.resource));
        let pairs = live.iter().flat_map(|job| job.get("Resource_List.select").split([':', '+']));
        self.last_used.extend(pairs.filter_map(|it| Some((it.strip_prefix(&key)?.into(), now))));
        let mut stale = BTreeMap::<_, Vec<_>>::new();
        for Host { labels, vnodes, .. } in hosts {
            labels.retain(|(resource, label)| {
                let is_stale = *resource == self.resource
                    && label.starts_with(&self.prefix)
                    && now - *self.last_used.entry(label.clone()).or_insert(now) > KEPT_FOR;
                if is_stale {
                    stale.entry(label.clone()).or_default().extend(vnodes.clone());
                }
                !is_stale
            });
        }
        for (label, vnodes) in stale {
            self.change(&vnodes, "-=", &label).await?;
            self.last_used.remove(&label);
        }
        Ok(())
    }

    async fn change(&self, vnodes: &[String], operator: &str, label: &str) -> Result<()> {
        for vnodes in vnodes.chunks(VNODES_PER_COMMAND) {
            let (vnodes, resource) = (vnodes.join(","), &self.resource);
            let set =
                format!("set node {vnodes} resources_available.{resource} {operator} {label}");
            qmgr(&self.client, &set, &[]).await?;
        }
        Ok(())
    }
}
