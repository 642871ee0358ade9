//! Groups by their nodes' names: for people, for programs, and for Slurm.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::{Group, Grouping, Network};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub threshold: f64,
    pub group_threshold: f64,
    pub measured_pairs: usize,
    pub groups: Vec<GroupSummary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupSummary {
    pub leader: Node,
    pub nodes: Vec<Node>,
    /// Over its measured pairs, if it has any.
    pub mean_latency: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Node {
    /// Of a bare matrix, from 0.
    Row(usize),
    Label(String),
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} cannot be a node's name in topology.conf; label the nodes as Slurm names them")]
pub struct NotHostName(String);

impl std::fmt::Display for Node {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Row(row) => row.fmt(out),
            Self::Label(label) => label.fmt(out),
        }
    }
}

impl Summary {
    pub fn new(network: &Network, grouping: &Grouping) -> Self {
        let summary = |group: &Group| GroupSummary {
            leader: network.node(group.leader),
            nodes: group.nodes.iter().map(|&node| network.node(node)).collect(),
            mean_latency: network.latencies.measured_mean_among(&group.nodes),
        };
        Self {
            threshold: grouping.threshold,
            group_threshold: grouping.group_threshold,
            measured_pairs: network.latencies.pairs().count(),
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
        let mut text = String::from("# Latency groups, for TopologyPlugin=topology/tree\n");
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
