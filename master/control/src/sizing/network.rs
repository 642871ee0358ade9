//! This site as the simulator sees it.

use std::cmp::Reverse;
use std::sync::Arc;

use topcluster_engine::Demand;
use topcluster_jsdl::Sizing;
use topcluster_predict::{Cluster, Host, Network, Overhead, Wire};

use super::request::Candidate;
use crate::{Control, PredictionSettings};

/// The search takes time for each pair of clusters.
const MOST_GROUPS: usize = 63;

impl PredictionSettings {
    /// From a round trip in milliseconds, which is 0 if nothing was measured.
    fn wire(&self, round_trip: f64) -> Wire {
        let usual = Wire::GIGABIT_ETHERNET;
        Wire {
            latency: if round_trip > 0.0 { round_trip / 2e3 } else { usual.latency },
            bandwidth: self.bandwidth_mbit.map_or(usual.bandwidth, |mbit| mbit.0 * 1e6 / 8.0),
        }
    }
}

impl Control {
    /// Its hosts are numbered as the engine's. The largest latency groups are its clusters, and
    /// all other hosts form one more.
    pub(super) fn measured_network(&self) -> Network {
        let (topology, settings) = (self.engine.topology(), &self.config.prediction);
        let groups = topology.grouping().groups.iter().map(|group| &group.nodes);
        let mut groups: Vec<_> = groups.filter(|nodes| nodes.len() > 1).cloned().collect();
        groups.sort_by_key(|nodes| Reverse(nodes.len()));
        groups.truncate(MOST_GROUPS);

        let hosts = self.engine.hosts().map(|(id, host)| Host {
            name: host.name.to_string(),
            cluster: groups.len(),
            cpus: host.listing.as_ref().map_or(1, |listing| listing.cores),
            speed: topology.power(id.0 as usize).unwrap_or(1.0),
            load: 0.0,
            is_virtual: false,
        });
        let mut hosts: Vec<_> = hosts.collect();
        for (cluster, nodes) in groups.iter().enumerate() {
            nodes.iter().for_each(|node| hosts[*node].cluster = cluster);
        }
        let rest = (0..hosts.len()).filter(|node| hosts[*node].cluster == groups.len());
        groups.extend(Some(Vec::from_iter(rest)).filter(|rest| !rest.is_empty()));

        let clusters = groups.iter().map(|nodes| {
            let mut wire = settings.wire(topology.mean_latency(nodes));
            wire.latency = settings.latency_ms.map_or(wire.latency, |ms| ms.0 / 1e3);
            Cluster { name: hosts[nodes[0]].name.clone(), wire, backbone: None }
        });
        let clusters = clusters.collect();
        let mut network = Network::new(hosts, clusters);
        for (one, other) in (0..groups.len()).flat_map(|b| (0..b).map(move |a| (a, b))) {
            let round_trip = topology.mean_latency(&[groups[one][0], groups[other][0]]);
            network.links.insert((one, other), settings.wire(round_trip));
        }
        if let Some(slowdown) = settings.vm_slowdown {
            let overhead = Overhead { slowdown: slowdown.0, ..Overhead::default() };
            network.models.virtualisation = Arc::new(overhead);
        }
        network
    }

    /// Also rules out numbers of nodes that are too few to hold the job's memory.
    pub(super) fn hosts_to_size_on(&self, demand: &Demand, sizing: &mut Sizing) -> Vec<Candidate> {
        let mut hosts: Vec<_> = self.engine.suitable_hosts(&demand.needs).collect();
        let mut each_mib = demand.memory_mib.unwrap_or(0);
        if let Some(total) = sizing.total_memory_mib {
            let nodes = &mut sizing.request.nodes.0;
            let most_nodes = nodes.iter().map(|range| *range.end()).max().unwrap_or(1);
            each_mib = total.div_ceil(u64::from(most_nodes).min(hosts.len() as u64).max(1));
            let memories = hosts.iter().map(|host| host.listing.memory_mib);
            let least_mib = memories.filter(|mib| *mib >= each_mib).min().unwrap_or(1);
            let fewest = u32::try_from(total.div_ceil(least_mib.max(1))).unwrap_or(u32::MAX);
            nodes.iter_mut().for_each(|range| *range = fewest.max(*range.start())..=*range.end());
            nodes.retain(|range| !range.is_empty());
        }
        hosts.retain(|host| host.listing.memory_mib >= each_mib);
        let candidates = hosts.iter().map(|host| Candidate {
            id: host.id,
            cpus: host.listing.cores / sizing.threads,
            is_virtual: host.is_virtual,
            is_up: host.is_up,
        });
        candidates.filter(|candidate| candidate.cpus > 0).collect()
    }
}
