//! Latencies together with the names of their nodes.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::latencies::Latencies;

#[derive(Debug)]
pub struct Network {
    /// A bare matrix has no labels.
    pub labels: Option<Vec<String>>,
    pub latencies: Latencies,
}

#[derive(Clone, Debug, PartialEq, Display, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Node {
    /// A row of a bare matrix, counted from 0.
    Row(usize),
    Label(String),
}

impl Network {
    pub fn node(&self, node: usize) -> Node {
        self.labels.as_ref().map_or(Node::Row(node), |labels| Node::Label(labels[node].clone()))
    }
}
