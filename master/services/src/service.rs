//! A service as its file describes it.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::time::Duration;

use derive_more::Into;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use toml::Spanned;
use topcluster_model::NodeKind;
use topcluster_model::service::Health;

use crate::values::{HitRate, Metric, Name, Positive, Weight};

const MEMORY_PER_CORE_MIB: u64 = 1024;
const START_WITHIN: Duration = Duration::from_secs(60);
/// A node is silent this long after three missed reports, so that hosts have time to find a master
/// that has restarted.
const REPORT_GRACE: Duration = Duration::from_secs(15);
/// Until a load is measured, this many of every component are taken to fill a node.
const ASSUMED_SETS_PER_NODE: f64 = 4.0;

/// A service whose file has been checked. It is stored as that file.
#[derive(Clone, Debug, Into, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Service {
    #[into]
    pub(crate) source: String,
    pub(crate) name: String,
    pub(crate) threshold: f64,
    pub(crate) components: Vec<Component>,
    /// For each component, those that it calls.
    pub(crate) callees: Vec<Vec<usize>>,
    /// For each component, the messages that one request brings it from its busiest caller.
    pub(crate) messages: Vec<f64>,
    pub(crate) nodes: Nodes,
    /// The line of the `[nodes]` table, or 0 if there is none.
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

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Nodes {
    #[default(2)]
    pub(crate) min: usize,
    #[default(16)]
    pub(crate) max: usize,
    #[default(NonZeroU32::MIN)]
    pub(crate) cores: NonZeroU32,
    pub(crate) memory_mib: Option<NonZeroU64>,
    #[default(Positive(1000.0))]
    pub(crate) network_mbit: Positive,
    pub(crate) os: Option<String>,
    pub(crate) kind: Option<NodeKind>,
    pub(crate) queue: Option<String>,
    pub(crate) project: Option<String>,
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(24 * 3600))]
    pub(crate) wall_time: Duration,
    /// The time from requesting a node until it serves.
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(600))]
    pub(crate) lead_time: Duration,
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(600))]
    pub(crate) shrink_after: Duration,
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(30))]
    pub(crate) drain: Duration,
}

/// Nodes on which each component has the same load.
#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Class {
    #[default(Spanned::new(0..0, Name("default".into())))]
    pub(crate) name: Spanned<Name>,
    #[serde(default)]
    pub(crate) hosts: Vec<String>,
    pub(crate) load_factor: Option<Positive>,
    #[serde(default)]
    pub(crate) loads: BTreeMap<Name, Positive>,
}

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct TrafficSettings {
    pub(crate) hit_rate: HitRate,
    pub(crate) url: Option<String>,
    pub(crate) metric: Option<Metric>,
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(5))]
    pub(crate) interval: Duration,
    /// A request that has waited this long is dropped.
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(120))]
    pub(crate) timeout: Duration,
}

/// The weights of eq. 4.
#[derive(Clone, Copy, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct CostWeights {
    #[default(Weight(0.2))]
    pub(crate) running: Weight,
    #[default(Weight(0.2))]
    pub(crate) relocation: Weight,
    #[default(Weight(0.6))]
    pub(crate) load: Weight,
}

/// The weights of eq. 3. The default is the plain sum, which understates none of the three.
#[derive(Clone, Copy, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct LoadWeights {
    #[default(Weight(1.0))]
    pub(crate) cpu: Weight,
    #[default(Weight(1.0))]
    pub(crate) memory: Weight,
    #[default(Weight(1.0))]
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

    pub(crate) fn assumed_load(&self, class: usize) -> f64 {
        let instances = ASSUMED_SETS_PER_NODE * self.components.len() as f64;
        self.threshold / instances * self.classes[class].factor()
    }

    pub(crate) fn report_timeout(&self) -> Duration {
        3 * self.traffic.interval + REPORT_GRACE
    }

    /// How long any instance may take to start and be reported.
    pub(crate) fn start_timeout(&self) -> Duration {
        let slowest = self.components.iter().map(Component::start_within).max();
        slowest.unwrap_or_default() + self.report_timeout()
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
