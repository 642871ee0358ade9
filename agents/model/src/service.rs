//! What the master and a service's nodes tell each other. Components are in their file's order.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The most instances of one component on one node.
pub const MAX_INSTANCES: u32 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// The instance accepts a connection.
    #[default]
    Port,
    /// The process runs. This suits a component that listens on no port.
    Process,
    /// The instance answers a `GET` of this path with a status below 400.
    Http(String),
    /// This shell command succeeds in the instance's environment.
    Command(String),
}

/// What a node is to run. The node keeps running it while the master is down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub service: String,
    /// A node's programs never change.
    pub components: Vec<Assigned>,
    pub meter: Option<Meter>,
    /// The time between health checks, and between reports.
    pub interval: Duration,
    /// How long an instance that is no longer wanted may keep its connections.
    pub drain: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assigned {
    pub program: Program,
    pub instances: u32,
    /// Other nodes that have this component, each with the share of connections that it is due.
    /// The rest stay on this node.
    pub peers: Vec<(SocketAddr, f64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub name: String,
    pub command: String,
    pub environment: BTreeMap<String, String>,
    pub health: Health,
    pub start_within: Duration,
    /// Where the node takes this component's connections, if not on any free port.
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meter {
    pub url: String,
    /// Without a metric, the whole answer is the rate.
    pub metric: Option<Series>,
}

/// A name and labels in Prometheus' text format. Values keep their escapes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    labels: BTreeMap<String, String>,
}

/// What a node reports about itself. There are no components before its first assignment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub components: Vec<Observed>,
    pub hit_rate: Option<Result<f64, MeterFailure>>,
}

/// Why a node could not read the hit rate. It crosses the wire as text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(transparent)]
#[error("{0}")]
pub struct MeterFailure(pub String);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub port: u16,
    pub healthy: u32,
    pub restarts: u32,
    pub last_failure: Option<String>,
    /// The mean over the healthy instances, once some have been watched for long enough.
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub busy_cores: f64,
    pub memory_mib: f64,
    pub network_mbit: f64,
}

/// The variable that tells instances where to reach a component.
pub fn address_variable(component: &str) -> String {
    format!("{}_ADDRESS", component.to_ascii_uppercase().replace('-', "_"))
}

impl Series {
    /// The series at the start of a text, and the rest.
    pub fn read(text: &str) -> Option<(Self, &str)> {
        let (name, rest) = identifier(text)?;
        let mut series = Self { name: name.into(), labels: BTreeMap::new() };
        let Some(mut rest) = rest.strip_prefix('{') else { return Some((series, rest)) };
        loop {
            rest = rest.trim_start_matches([',', ' ']);
            if let Some(rest) = rest.strip_prefix('}') {
                return Some((series, rest));
            }
            let (label, after) = identifier(rest)?;
            let quoted = after.strip_prefix('=')?.trim_start().strip_prefix('"')?;
            let mut escaped = false;
            let (value, after) = quoted.split_once(|c| {
                let ends = c == '"' && !escaped;
                escaped = c == '\\' && !escaped;
                ends
            })?;
            series.labels.insert(label.into(), value.into());
            rest = after;
        }
    }

    /// Whether `other` has this name and at least these labels.
    pub fn selects(&self, other: &Self) -> bool {
        self.name == other.name
            && self.labels.iter().all(|(label, value)| other.labels.get(label) == Some(value))
    }
}

fn identifier(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_:".contains(c));
    let name = &text[..text.len() - rest.len()];
    (!name.is_empty()).then(|| (name, rest.trim_start()))
}
