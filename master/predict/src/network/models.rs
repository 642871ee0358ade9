//! How processors, the network and virtualisation behave. Each model can be replaced.

use std::sync::Arc;

use super::parts::{Cluster, Host, Link, Wire};

pub trait ProcessorModel: Send + Sync {
    /// The speed of each of `processes` on `host`, as a ratio to the reference machine.
    fn speed(&self, host: &Host, processes: u32) -> f64;
}

pub trait NetworkModel: Send + Sync {
    /// The route between two different hosts, whose clusters are joined by `wire`.
    fn route(&self, ends: [Endpoint; 2], wire: Wire) -> Route;
}

pub trait VirtualisationModel: Send + Sync {
    /// How many times as long computation takes.
    fn slowdown(&self, host: &Host) -> f64;
    fn add_overhead(&self, route: &mut Route, ends: [&Host; 2]);
}

/// One end of a route: the indices of a host and of its cluster, and that cluster.
#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    pub host: usize,
    pub cluster: usize,
    pub switch: &'a Cluster,
}

/// A message waits for the latency, and then flows at its fair share of the links.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// The latency and bandwidth that a message gets when it is alone.
    pub wire: Wire,
    /// The links that the route crosses, with their bandwidths.
    pub links: Vec<(Link, f64)>,
}

#[derive(Clone)]
pub struct Models {
    pub processor: Arc<dyn ProcessorModel>,
    pub network: Arc<dyn NetworkModel>,
    pub virtualisation: Arc<dyn VirtualisationModel>,
}

impl Default for Models {
    fn default() -> Self {
        Self {
            processor: Arc::new(TimeSharing),
            network: Arc::new(SharedLinks),
            virtualisation: Arc::new(Overhead::default()),
        }
    }
}

/// The job's processes and the host's other work get equal parts of its CPUs.
struct TimeSharing;

impl ProcessorModel for TimeSharing {
    fn speed(&self, host: &Host, processes: u32) -> f64 {
        host.speed * (f64::from(host.cpus) / (f64::from(processes) + host.load)).min(1.0)
    }
}

struct SharedLinks;

impl NetworkModel for SharedLinks {
    fn route(&self, [from, to]: [Endpoint; 2], wire: Wire) -> Route {
        let backbone = |end: Endpoint| Some((Link::Backbone(end.cluster), end.switch.backbone?));
        let mut links = vec![
            (Link::FromHost(from.host), from.switch.wire.bandwidth),
            (Link::ToHost(to.host), to.switch.wire.bandwidth),
        ];
        links.extend(backbone(from));
        if from.cluster != to.cluster {
            links.push((Link::Between(from.cluster, to.cluster), wire.bandwidth));
            links.extend(backbone(to));
        }
        let bandwidth = links.iter().map(|link| link.1).fold(wire.bandwidth, f64::min);
        Route { wire: Wire { bandwidth, ..wire }, links }
    }
}

pub(super) struct Uncontended;

impl NetworkModel for Uncontended {
    fn route(&self, ends: [Endpoint; 2], wire: Wire) -> Route {
        Route { links: Vec::new(), ..SharedLinks.route(ends, wire) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overhead {
    pub slowdown: f64,
    /// Added for each end of a route that is a VM.
    pub latency: f64,
    /// The part of a route's bandwidth that one message to or from a VM can use.
    pub bandwidth_share: f64,
}

impl Default for Overhead {
    fn default() -> Self {
        Self { slowdown: 1.05, latency: 20e-6, bandwidth_share: 0.9 }
    }
}

impl VirtualisationModel for Overhead {
    fn slowdown(&self, host: &Host) -> f64 {
        if host.is_virtual { self.slowdown } else { 1.0 }
    }

    fn add_overhead(&self, route: &mut Route, ends: [&Host; 2]) {
        let guests = ends.iter().filter(|host| host.is_virtual).count();
        if guests > 0 {
            route.wire.latency += self.latency * guests as f64;
            route.wire.bandwidth *= self.bandwidth_share;
        }
    }
}
