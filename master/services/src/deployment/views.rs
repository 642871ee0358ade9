//! A running service as the API shows it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use topcluster_model::JobId;
use utoipa::ToSchema;

use crate::values::HitRate;

/// Endpoints by component name.
pub type Endpoints = BTreeMap<String, Vec<Endpoint>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ServiceStatus {
    pub name: String,
    pub owner: String,
    pub state: ServiceState,
    pub hit_rate: TrafficStatus,
    pub wanted_nodes: usize,
    pub nodes: Vec<ServiceNode>,
    pub endpoints: BTreeMap<String, Vec<Endpoint>>,
    /// Why the last node that was asked for did not come up, until another does.
    #[serde(rename = "setback")]
    pub start_failure: Option<String>,
    /// Where the service falls short of its file, and which of its applications are deprecated.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServiceState {
    /// No node serves yet, and none has failed to start.
    Starting,
    Available,
    /// The service runs on fewer nodes than it wants.
    Degraded,
    /// Some nodes run an earlier file.
    Updating,
    Unavailable,
    Stopping,
}

/// Rates are in requests a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TrafficStatus {
    pub source: RateSource,
    pub observed: Option<f64>,
    pub planned: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RateSource {
    File,
    Url,
    Scale,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ServiceNode {
    #[schema(value_type = u64)]
    pub job: JobId,
    pub state: NodeState,
    /// The node runs an earlier file, and is being replaced.
    pub is_outdated: bool,
    pub host: Option<String>,
    /// The node's remaining wall time.
    pub seconds_left: Option<u64>,
    /// The planned load, where 1 is the threshold.
    pub load: f64,
    pub components: Vec<NodeComponent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Queued,
    Starting,
    Serving,
    /// The node has served, and now lacks a component.
    Unhealthy,
    /// The node has stopped reporting to the master.
    Silent,
    Draining,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeComponent {
    pub name: String,
    pub instances: u32,
    pub healthy: u32,
    pub restarts: u32,
    pub last_failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Endpoint {
    #[schema(value_type = u64)]
    pub job: JobId,
    #[schema(value_type = String)]
    pub address: SocketAddr,
    /// The number of healthy instances behind the address.
    pub weight: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    /// Without a rate, the service follows its file again.
    #[schema(value_type = Option<f64>)]
    pub hit_rate: Option<HitRate>,
}
