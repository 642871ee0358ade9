//! The site file.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;

use super::models::{Overhead, Uncontended};
use super::parts::{Cluster, Host, Wire};
use super::routing::Network;
use crate::error::{Cause, Error, Result};
use crate::input::{line_at, read_toml};

const MAX_HOSTS: usize = 20_000;
const MAX_CLUSTERS: usize = 256;
const BYTES_PER_MBIT: f64 = 125e3;
const POSITIVE: RangeInclusive<f64> = 1e-6..=1e9;

type Number = Option<Spanned<f64>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct File {
    version: Option<Spanned<u32>>,
    clusters: Vec<ClusterEntry>,
    hosts: Vec<Spanned<HostEntry>>,
    links: Vec<LinkEntry>,
    network: NetworkEntry,
    virtualisation: VirtualisationEntry,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ClusterEntry {
    name: Spanned<String>,
    latency_ms: Number,
    bandwidth_mbit: Number,
    backbone_mbit: Number,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostEntry {
    name: String,
    count: Option<u32>,
    cluster: Option<String>,
    cpus: u32,
    speed: Number,
    load: Number,
    #[serde(default, rename = "virtual")]
    is_virtual: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LinkEntry {
    between: Spanned<[String; 2]>,
    latency_ms: Number,
    bandwidth_mbit: Number,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct NetworkEntry {
    contention: Option<bool>,
    eager_bytes: Number,
    header_bytes: Number,
    memory_latency_ms: Number,
    memory_bandwidth_mbit: Number,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct VirtualisationEntry {
    slowdown: Number,
    latency_ms: Number,
    bandwidth_share: Number,
}

impl Network {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let file: File = read_toml(bytes)?;
        let source = Source(bytes);
        if let Some(version) = file.version.as_ref().filter(|version| *version.get_ref() != 1) {
            return Err(source.blame(version, Cause::Version(version.get_ref().to_string())));
        }
        let clusters = source.clusters(&file.clusters)?;
        let mut network = Self::new(source.hosts(&file.hosts, &clusters)?, clusters);
        for link in &file.links {
            let [one, other] = link.between.get_ref().each_ref().map(|name| {
                find(&network.clusters, name).map_err(|cause| source.blame(&link.between, cause))
            });
            let (one, other) = (one?, other?);
            let wire =
                source.wire(&link.latency_ms, &link.bandwidth_mbit, Wire::GIGABIT_ETHERNET)?;
            let earlier = network.links.insert((one.min(other), one.max(other)), wire);
            if one == other || earlier.is_some() {
                let name = link.between.get_ref().join(" to ");
                return Err(source.blame(&link.between, Cause::Redefined(name)));
            }
        }
        let File { network: entry, virtualisation: vm, .. } = file;
        let (latency, bandwidth) = (&entry.memory_latency_ms, &entry.memory_bandwidth_mbit);
        network.memory = source.wire(latency, bandwidth, network.memory)?;
        network.eager_bytes =
            source.number(&entry.eager_bytes, 0.0..=1e15)?.unwrap_or(network.eager_bytes);
        network.header_bytes =
            source.number(&entry.header_bytes, 0.0..=1e6)?.unwrap_or(network.header_bytes);
        if entry.contention == Some(false) {
            network.models.network = Arc::new(Uncontended);
        }
        let usual = Overhead::default();
        let slowdown = source.number(&vm.slowdown, POSITIVE)?.unwrap_or(usual.slowdown);
        let latency = source.seconds(&vm.latency_ms)?.unwrap_or(usual.latency);
        let bandwidth_share =
            source.number(&vm.bandwidth_share, 1e-6..=1.0)?.unwrap_or(usual.bandwidth_share);
        network.models.virtualisation = Arc::new(Overhead { slowdown, latency, bandwidth_share });
        Ok(network)
    }
}

fn find(clusters: &[Cluster], name: &str) -> Result<usize, Cause> {
    let names = || clusters.iter().map(|cluster| cluster.name.as_str());
    names().position(|known| known == name).ok_or_else(|| Cause::unknown("cluster", name, names()))
}

struct Source<'a>(&'a [u8]);

impl Source<'_> {
    fn blame<T>(&self, value: &Spanned<T>, cause: Cause) -> Error {
        cause.at(line_at(self.0, value.span().start))
    }

    fn number(&self, number: &Number, range: RangeInclusive<f64>) -> Result<Option<f64>> {
        let Some(number) = number else { return Ok(None) };
        if range.contains(number.get_ref()) {
            return Ok(Some(*number.get_ref()));
        }
        let expected = format!("from {} to {}", range.start(), range.end());
        Err(self.blame(number, Cause::value("this value", expected, *number.get_ref())))
    }

    fn seconds(&self, ms: &Number) -> Result<Option<f64>> {
        Ok(self.number(ms, 0.0..=1e6)?.map(|ms| ms / 1e3))
    }

    fn bandwidth(&self, mbit: &Number) -> Result<Option<f64>> {
        Ok(self.number(mbit, POSITIVE)?.map(|mbit| mbit * BYTES_PER_MBIT))
    }

    fn wire(&self, ms: &Number, mbit: &Number, usual: Wire) -> Result<Wire> {
        Ok(Wire {
            latency: self.seconds(ms)?.unwrap_or(usual.latency),
            bandwidth: self.bandwidth(mbit)?.unwrap_or(usual.bandwidth),
        })
    }

    fn clusters(&self, entries: &[ClusterEntry]) -> Result<Vec<Cluster>> {
        let mut clusters = Vec::new();
        for entry in entries {
            let name = entry.name.get_ref().clone();
            if clusters.len() == MAX_CLUSTERS {
                let cause = Cause::limit("the number of clusters", MAX_CLUSTERS);
                return Err(self.blame(&entry.name, cause));
            }
            if find(&clusters, &name).is_ok() {
                return Err(self.blame(&entry.name, Cause::Redefined(name)));
            }
            let wire =
                self.wire(&entry.latency_ms, &entry.bandwidth_mbit, Wire::GIGABIT_ETHERNET)?;
            clusters.push(Cluster { name, wire, backbone: self.bandwidth(&entry.backbone_mbit)? });
        }
        if clusters.is_empty() {
            let wire = Wire::GIGABIT_ETHERNET;
            clusters.push(Cluster { name: "site".into(), wire, backbone: None });
        }
        Ok(clusters)
    }

    fn hosts(&self, entries: &[Spanned<HostEntry>], clusters: &[Cluster]) -> Result<Vec<Host>> {
        let (mut hosts, mut names) = (Vec::new(), HashSet::new());
        for spanned in entries {
            let entry = spanned.get_ref();
            let blame = |cause| self.blame(spanned, cause);
            let count = entry.count.unwrap_or(1);
            if count == 0 {
                return Err(blame(Cause::value("`count`", "at least 1", 0.0)));
            }
            if count as usize > MAX_HOSTS - hosts.len() {
                return Err(blame(Cause::limit("the number of hosts", MAX_HOSTS)));
            }
            if !(1..=4096).contains(&entry.cpus) {
                return Err(blame(Cause::value("`cpus`", "from 1 to 4096", entry.cpus.into())));
            }
            let cluster = match &entry.cluster {
                Some(name) => find(clusters, name).map_err(blame)?,
                None if clusters.len() == 1 => 0,
                None => return Err(blame(Cause::Toml("missing field `cluster`".into()))),
            };
            let speed = self.number(&entry.speed, POSITIVE)?.unwrap_or(1.0);
            let load = self.number(&entry.load, 0.0..=1e6)?.unwrap_or(0.0);
            for number in 1..=count {
                let suffix = entry.count.map(|_| number.to_string()).unwrap_or_default();
                let name = format!("{}{suffix}", entry.name);
                if !names.insert(name.clone()) {
                    return Err(blame(Cause::Redefined(name)));
                }
                let (cpus, is_virtual) = (entry.cpus, entry.is_virtual);
                hosts.push(Host { name, cluster, cpus, speed, load, is_virtual });
            }
        }
        if hosts.is_empty() { Err(Cause::NoHosts.at(0)) } else { Ok(hosts) }
    }
}
