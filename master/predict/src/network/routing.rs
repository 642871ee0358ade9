//! The hosts and links of a site, and the route that a message takes across them.

use std::collections::BTreeMap;

use super::models::{Endpoint, Models, Route};
use super::parts::{Cluster, Host, Wire};

#[derive(Clone)]
pub struct Network {
    pub hosts: Vec<Host>,
    pub clusters: Vec<Cluster>,
    /// Keyed by the two clusters, the lower first. A job cannot span clusters that have no link.
    pub links: BTreeMap<(usize, usize), Wire>,
    /// The wire between two processes of one host.
    pub memory: Wire,
    /// A smaller message is sent without waiting for its receiver.
    pub eager_bytes: f64,
    /// What MPI adds to every message.
    pub header_bytes: f64,
    pub models: Models,
}

impl Network {
    pub fn new(hosts: Vec<Host>, clusters: Vec<Cluster>) -> Self {
        Self {
            hosts,
            clusters,
            links: BTreeMap::new(),
            memory: Wire::SHARED_MEMORY,
            eager_bytes: 65536.0,
            header_bytes: 16.0,
            models: Models::default(),
        }
    }

    /// The speed of each of `processes` on `host`.
    pub fn speed(&self, host: usize, processes: u32) -> f64 {
        let host = &self.hosts[host];
        self.models.processor.speed(host, processes) / self.models.virtualisation.slowdown(host)
    }

    pub(crate) fn route(&self, from: usize, to: usize) -> Option<Route> {
        if from == to {
            return Some(Route { wire: self.memory, links: Vec::new() });
        }
        let ends = [from, to].map(|host| {
            let cluster = self.hosts[host].cluster;
            Endpoint { host, cluster, switch: &self.clusters[cluster] }
        });
        let mut route =
            self.models.network.route(ends, self.wire(ends[0].cluster, ends[1].cluster)?);
        self.models.virtualisation.add_overhead(&mut route, [&self.hosts[from], &self.hosts[to]]);
        Some(route)
    }

    /// The wire between hosts of two clusters, which may be the same cluster.
    pub(crate) fn wire(&self, one: usize, other: usize) -> Option<Wire> {
        if one == other {
            return Some(self.clusters[one].wire);
        }
        self.links.get(&(one.min(other), one.max(other))).copied()
    }
}
