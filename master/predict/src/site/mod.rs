//! The machines on which a model is simulated. Times are in seconds, and sizes in bytes.

mod file;
mod models;

use std::collections::BTreeMap;

pub(crate) use file::{line_at, read_toml};
pub use models::{Models, NetworkModel, Overhead, ProcessorModel, Route, VirtualisationModel};

#[derive(Clone)]
pub struct Site {
    pub hosts: Vec<Host>,
    pub clusters: Vec<Cluster>,
    /// By the clusters that they join, the lower first. A job cannot span clusters without one.
    pub links: BTreeMap<(usize, usize), Wire>,
    /// Between two processes of one host.
    pub memory: Wire,
    /// A smaller message is sent without waiting for its receiver.
    pub eager_bytes: f64,
    /// What MPI adds to every message.
    pub header_bytes: f64,
    pub models: Models,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: String,
    pub cluster: usize,
    pub cpus: u32,
    /// Of one CPU, as a ratio to the machine on which the model's costs hold.
    pub speed: f64,
    /// How many CPUs other work keeps busy.
    pub load: f64,
    pub is_virtual: bool,
}

/// Hosts on one switch.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub name: String,
    /// From host to host. The bandwidth is each host's, in each direction.
    pub wire: Wire,
    /// What the switch carries in all, if that is limited.
    pub backbone: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wire {
    /// One way.
    pub latency: f64,
    pub bandwidth: f64,
}

/// Something whose bandwidth the messages that cross it share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    FromHost(usize),
    ToHost(usize),
    Backbone(usize),
    Between(usize, usize),
}

impl Wire {
    pub const GIGABIT_ETHERNET: Self = Self { latency: 50e-6, bandwidth: 125e6 };
    const SHARED_MEMORY: Self = Self { latency: 0.5e-6, bandwidth: 5e9 };
}

impl Site {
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

    /// Of each of `processes` on `host`.
    pub fn speed(&self, host: usize, processes: u32) -> f64 {
        let host = &self.hosts[host];
        self.models.processor.speed(host, processes) / self.models.virtualisation.slowdown(host)
    }

    pub(crate) fn route(&self, from: usize, to: usize) -> Option<Route> {
        if from == to {
            return Some(Route { wire: self.memory, links: Vec::new() });
        }
        let mut route = self.models.network.route(self, from, to)?;
        self.models.virtualisation.burden(&mut route, [&self.hosts[from], &self.hosts[to]]);
        Some(route)
    }

    /// Between a host of one cluster and a host of the other, which may be the same cluster.
    pub(crate) fn wire(&self, one: usize, other: usize) -> Option<Wire> {
        if one == other {
            return Some(self.clusters[one].wire);
        }
        self.links.get(&(one.min(other), one.max(other))).copied()
    }
}
