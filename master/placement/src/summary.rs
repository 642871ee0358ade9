//! Groups by their nodes' names: for people, for programs, and for Slurm.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::grouping::{Group, Grouping};
use crate::latencies::{Latencies, mean};
use crate::network::{Network, Node};
use crate::topology::Topology;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = LatencyGroups)]
pub struct Summary {
    pub threshold: f64,
    pub group_threshold: f64,
    pub measured_pairs: usize,
    pub groups: Vec<GroupSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = LatencyGroup)]
pub struct GroupSummary {
    #[schema(value_type = String)]
    pub leader: Node,
    #[schema(value_type = Vec<String>)]
    pub nodes: Vec<Node>,
    /// The mean over the group's measured pairs, if it has any.
    pub mean_latency: Option<f64>,
    /// The mean computing power of the group's benchmarked hosts. The site's fastest have 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power: Option<f64>,
}

/// A site's measured pairs.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Latencies)]
pub struct Measured {
    hosts: Vec<String>,
    /// Two places in `hosts`, and the milliseconds between them.
    pairs: Vec<(usize, usize, f64)>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} cannot be a node's name in topology.conf; label the nodes as Slurm names them")]
pub struct NotHostName(String);

impl Measured {
    /// Leaves out the nodes that have no name.
    pub fn new(latencies: &Latencies, names: Vec<Option<String>>) -> Self {
        let mut next = 0..;
        let places: Vec<_> = names.iter().map(|it| it.as_ref().and_then(|_| next.next())).collect();
        let place = |node: usize| *places.get(node)?;
        let pairs = latencies.pairs().filter_map(|(a, b, ms)| Some((place(a)?, place(b)?, ms)));
        Self { pairs: pairs.collect(), hosts: names.into_iter().flatten().collect() }
    }
}

impl From<Measured> for Network {
    fn from(Measured { hosts, pairs }: Measured) -> Self {
        Self { latencies: Latencies::new(hosts.len(), pairs), labels: Some(hosts) }
    }
}

impl Summary {
    pub fn new(network: &Network, grouping: &Grouping) -> Self {
        Self::named(&network.latencies, grouping, |node| network.node(node))
    }

    /// Leaves out the groups whose leader has no name.
    pub fn of_site(topology: &Topology, names: &[Option<String>]) -> Self {
        let name = |node: usize| names.get(node).cloned().flatten();
        let label = |node| Node::Label(name(node).unwrap_or_default());
        let mut summary = Self::named(topology.latencies(), topology.grouping(), label);
        let groups = summary.groups.into_iter().zip(&topology.grouping().groups);
        let with_power = |(summary, group): (GroupSummary, &Group)| {
            let powers: Vec<_> = group.nodes.iter().filter_map(|&it| topology.power(it)).collect();
            let power = (!powers.is_empty()).then(|| mean(powers));
            name(group.leader).map(|_| GroupSummary { power, ..summary })
        };
        summary.groups = groups.filter_map(with_power).collect();
        summary
    }

    fn named(latencies: &Latencies, grouping: &Grouping, name: impl Fn(usize) -> Node) -> Self {
        let summary = |group: &Group| GroupSummary {
            leader: name(group.leader),
            nodes: group.nodes.iter().map(|&node| name(node)).collect(),
            mean_latency: latencies.measured_mean_among(&group.nodes),
            power: None,
        };
        Self {
            threshold: grouping.threshold,
            group_threshold: grouping.group_threshold,
            measured_pairs: latencies.pairs().count(),
            groups: grouping.groups.iter().map(summary).collect(),
        }
    }

    /// A leaf switch for each group. Without the switch above them, Slurm would refuse every job
    /// that is larger than a group.
    pub fn slurm_topology(&self) -> Result<String, NotHostName> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let host_name = |node: &Node| match node {
            Node::Label(label) if label.chars().all(is_plain) => Ok(label.clone()),
            _ => Err(NotHostName(node.to_string())),
        };
        let mut text = String::from(
            "# Latency groups, for TopologyPlugin=topology/tree. Registered guests lie under no \
             switch, and need TopologyParam=TopoOptional.\n",
        );
        for (number, group) in (1..).zip(&self.groups) {
            let names = group.nodes.iter().map(host_name).collect::<Result<Vec<_>, _>>()?;
            let _ = writeln!(text, "SwitchName=group{number} Nodes={}", names.join(","));
        }
        if self.groups.len() > 1 {
            let _ = writeln!(text, "SwitchName=site Switches=group[1-{}]", self.groups.len());
        }
        Ok(text)
    }
}
