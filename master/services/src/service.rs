//! A service as its file describes it.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::Spanned;
use topcluster_model::NodeKind;
use topcluster_model::service::Health;

use crate::values::{HitRate, Metric, Name, Positive, Weight};

const MEMORY_PER_CORE_MIB: u64 = 1024;
const START_WITHIN: Duration = Duration::from_secs(60);

/// A service whose file has been checked. It is stored as that file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Service {
    pub(crate) source: String,
    pub(crate) name: String,
    pub(crate) threshold: f64,
    pub(crate) components: Vec<Component>,
    /// For each component, those that it calls.
    pub(crate) callees: Vec<Vec<usize>>,
    /// For each component, the messages that one request brings it from its busiest caller.
    pub(crate) messages: Vec<f64>,
    pub(crate) nodes: Nodes,
    /// Where that table starts, or 0.
    pub(crate) nodes_line: u32,
    /// Never empty.
    pub(crate) classes: Vec<Class>,
    pub(crate) traffic: TrafficSettings,
    pub(crate) cost: CostWeights,
    pub(crate) load: LoadWeights,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Component {
    pub(crate) name: Spanned<Name>,
    pub(crate) application: Option<Spanned<String>>,
    pub(crate) command: Option<String>,
    #[serde(default)]
    pub(crate) environment: BTreeMap<Name, String>,
    #[serde(default)]
    pub(crate) health: Health,
    #[serde(default, with = "humantime_serde")]
    pub(crate) start_within: Option<Duration>,
    pub(crate) port: Option<NonZeroU16>,
    pub(crate) rate_in: Positive,
    pub(crate) rate_out: Option<Positive>,
    pub(crate) load: Option<Positive>,
    pub(crate) running_cost: Option<Weight>,
    pub(crate) relocation_cost: Option<Weight>,
    #[serde(default)]
    pub(crate) calls: Vec<Spanned<Name>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Nodes {
    pub(crate) min: usize,
    pub(crate) max: usize,
    pub(crate) cores: NonZeroU32,
    pub(crate) memory_mib: Option<NonZeroU64>,
    pub(crate) network_mbit: Positive,
    pub(crate) os: Option<String>,
    pub(crate) kind: Option<NodeKind>,
    pub(crate) queue: Option<String>,
    pub(crate) project: Option<String>,
    #[serde(with = "humantime_serde")]
    pub(crate) wall_time: Duration,
    /// From asking for a node until it serves.
    #[serde(with = "humantime_serde")]
    pub(crate) lead_time: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) shrink_after: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) drain: Duration,
}

/// Nodes on which components weigh the same.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Class {
    pub(crate) name: Spanned<Name>,
    #[serde(default)]
    pub(crate) hosts: Vec<String>,
    pub(crate) load_factor: Option<Positive>,
    #[serde(default)]
    pub(crate) loads: BTreeMap<Name, Positive>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct TrafficSettings {
    pub(crate) hit_rate: HitRate,
    pub(crate) url: Option<String>,
    pub(crate) metric: Option<Metric>,
    #[serde(with = "humantime_serde")]
    pub(crate) interval: Duration,
    /// A request that has waited this long is dropped.
    #[serde(with = "humantime_serde")]
    pub(crate) timeout: Duration,
}

/// Of eq. 4.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct CostWeights {
    pub(crate) running: Weight,
    pub(crate) relocation: Weight,
    pub(crate) load: Weight,
}

/// Of eq. 3.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct LoadWeights {
    pub(crate) cpu: Weight,
    pub(crate) memory: Weight,
    pub(crate) network: Weight,
}

impl Service {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn component_names(&self) -> impl Iterator<Item = &str> {
        self.components.iter().map(Component::name)
    }

    /// The load of an instance on a class of node, if the file gives it.
    pub(crate) fn stated_load(&self, class: usize, component: usize) -> Option<f64> {
        let (class, component) = (&self.classes[class], &self.components[component]);
        let own = class.loads.get(component.name.get_ref()).map(|load| load.0);
        own.or(component.load.map(|load| load.0 * class.factor()))
    }

    /// The components whose load the file leaves open on some class of node.
    pub(crate) fn unknown_loads(&self) -> impl Iterator<Item = &str> {
        let is_open = |index| (0..self.classes.len()).any(|c| self.stated_load(c, index).is_none());
        let names = self.component_names().enumerate();
        names.filter(move |(index, _)| is_open(*index)).map(|(_, name)| name)
    }

    /// The class that lists the host, else the first that lists none, else the first.
    pub(crate) fn class_of(&self, host: &str) -> usize {
        let lists = |class: &Class| class.hosts.iter().any(|listed| listed == host);
        let open = || self.classes.iter().position(|class| class.hosts.is_empty());
        self.classes.iter().position(lists).or_else(open).unwrap_or(0)
    }

    pub(crate) fn by_name<T>(&self, values: impl IntoIterator<Item = T>) -> BTreeMap<String, T> {
        self.component_names().map(String::from).zip(values).collect()
    }
}

impl From<Service> for String {
    fn from(service: Service) -> Self {
        service.source
    }
}

impl Nodes {
    pub(crate) fn memory_mib(&self) -> u64 {
        self.memory_mib.map_or(MEMORY_PER_CORE_MIB * u64::from(self.cores.get()), Into::into)
    }
}

impl Component {
    pub(crate) fn name(&self) -> &str {
        &self.name.get_ref().0
    }

    pub(crate) fn start_within(&self) -> Duration {
        self.start_within.unwrap_or(START_WITHIN)
    }

    pub(crate) fn rate_out(&self) -> f64 {
        self.rate_out.unwrap_or(self.rate_in).0
    }
}

impl Class {
    pub(crate) fn factor(&self) -> f64 {
        self.load_factor.map_or(1.0, |factor| factor.0)
    }
}

impl Default for Class {
    fn default() -> Self {
        let name = Spanned::new(0..0, Name("default".into()));
        Self { name, hosts: Vec::new(), load_factor: None, loads: BTreeMap::new() }
    }
}

impl Default for Nodes {
    fn default() -> Self {
        Self {
            min: 2,
            max: 16,
            cores: NonZeroU32::MIN,
            memory_mib: None,
            network_mbit: Positive(1000.0),
            os: None,
            kind: None,
            queue: None,
            project: None,
            wall_time: Duration::from_secs(24 * 3600),
            lead_time: Duration::from_secs(600),
            shrink_after: Duration::from_secs(600),
            drain: Duration::from_secs(30),
        }
    }
}

impl Default for TrafficSettings {
    fn default() -> Self {
        Self {
            hit_rate: HitRate::default(),
            url: None,
            metric: None,
            interval: Duration::from_secs(5),
            timeout: Duration::from_secs(120),
        }
    }
}

impl Default for CostWeights {
    fn default() -> Self {
        Self { running: Weight(0.2), relocation: Weight(0.2), load: Weight(0.6) }
    }
}

/// The plain sum, which understates none of the three.
impl Default for LoadWeights {
    fn default() -> Self {
        Self { cpu: Weight(1.0), memory: Weight(1.0), network: Weight(1.0) }
    }
}
