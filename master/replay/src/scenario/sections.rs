//! The tables of a scenario file. What a master can be configured with has the master's default.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use topcluster_engine::{CachePolicy, Config};

use super::values::{Count, Fraction, Weight, Within};
use super::{MAX_CORES, MAX_HOSTS};

/// 16 TiB.
type Size = Count<{ 1 << 24 }>;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HostGroup {
    pub(crate) count: Count<MAX_HOSTS>,
    pub(crate) cores: Count<MAX_CORES>,
    pub(crate) os: String,
    /// Whether they have a site prefix.
    #[serde(default = "yes")]
    pub(crate) installs: bool,
    /// The systems that they have images of. If absent, all that hosts run or jobs ask for.
    pub(crate) images: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Application {
    pub(crate) name: Spanned<String>,
    #[serde(default = "even")]
    pub(crate) weight: Weight,
    #[serde(default = "modest")]
    pub(crate) size_mib: Size,
    /// Hosts, counted from 0 through all groups.
    #[serde(default)]
    pub(crate) preinstalled: Vec<Spanned<u32>>,
}

/// Applications that are drawn anew for each seed.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Catalogue {
    pub(crate) count: Count<10_000>,
    pub(crate) zipf: Within<0, 10>,
    pub(crate) smallest_mib: Size,
    pub(crate) largest_mib: Spanned<Size>,
    /// This many of the most popular are on every host.
    #[serde(default)]
    pub(crate) preinstalled: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Jobs {
    pub(crate) first: Option<Count<{ u32::MAX }>>,
    pub(crate) cores: Option<Resize>,
    /// Gaps between arrivals are multiplied by this.
    pub(crate) arrival_gaps: Option<Within<0, 1000>>,
    /// Weights. If there are none, a job takes any system.
    pub(crate) systems: BTreeMap<String, Weight>,
    pub(crate) draw: Draw,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Resize {
    Log2Minus(u32),
    DivideBy(Count<MAX_CORES>),
}

/// Who draws a system and an application.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Draw {
    #[default]
    PerUser,
    PerJob,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Vms {
    pub(crate) shared: bool,
    pub(crate) max_cores: Option<Count<MAX_CORES>>,
    pub(crate) memory_per_core_mib: Size,
    pub(crate) slowdown: Within<1, 1000>,
    #[serde(with = "humantime_serde")]
    pub(crate) max_patience: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Costs {
    #[serde(with = "humantime_serde")]
    pub(crate) boot: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) restore: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) unpause: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) shelve: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) build: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) build_per_mib: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) unpack: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) unpack_per_mib: Duration,
    /// From the scheduler's decision until a hold's keepers have arrived.
    #[serde(with = "humantime_serde")]
    pub(crate) dispatch: Duration,
    /// From prepared nodes until the payload runs.
    #[serde(with = "humantime_serde")]
    pub(crate) launch: Duration,
    /// From a hold's dismissal until the scheduler has its cores again.
    #[serde(with = "humantime_serde")]
    pub(crate) release: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Cache {
    pub(crate) policy: CachePolicy,
    pub(crate) vms_per_host: Option<usize>,
    pub(crate) pool_disk_mib: Option<u64>,
    pub(crate) paused_memory_mib: u64,
    pub(crate) room_on_host_mib: Option<u64>,
    /// Of the size of all applications together.
    pub(crate) room_on_host_share: Option<Spanned<Fraction>>,
    pub(crate) room_in_vm_mib: Option<u64>,
    pub(crate) applications_per_vm: Option<Count<{ u32::MAX }>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Failures {
    /// The mean time between failures of one host.
    pub(crate) host_every: Option<Spanned<humantime_serde::Serde<Duration>>>,
    #[serde(with = "humantime_serde")]
    pub(crate) repair: Duration,
    /// The share of VMs that do not come up.
    pub(crate) boot_odds: Option<Fraction>,
}

fn yes() -> bool {
    true
}

fn even() -> Weight {
    Within(1.0)
}

fn modest() -> Size {
    Count(100)
}

impl Default for Vms {
    fn default() -> Self {
        let engine = Config::default();
        Self {
            shared: false,
            max_cores: None,
            memory_per_core_mib: Count(engine.default_memory_per_core_mib as u32),
            slowdown: Within(engine.costs.vm_slowdown),
            max_patience: engine.max_patience,
        }
    }
}

impl Default for Costs {
    fn default() -> Self {
        let engine = Config::default().costs;
        Self {
            boot: engine.boot,
            restore: engine.restore,
            unpause: engine.resume,
            shelve: Duration::ZERO,
            build: Duration::from_secs(300),
            build_per_mib: Duration::ZERO,
            unpack: Duration::from_secs(10),
            unpack_per_mib: Duration::ZERO,
            dispatch: Duration::ZERO,
            launch: Duration::ZERO,
            release: Duration::ZERO,
        }
    }
}

impl Jobs {
    /// If so, the log's own waits are for another load.
    pub(crate) fn are_changed(&self) -> bool {
        self.cores.is_some() || self.arrival_gaps.is_some()
    }
}

impl Resize {
    pub(crate) fn apply(self, cores: u32) -> u32 {
        match self {
            Self::Log2Minus(less) => cores.max(1).ilog2().saturating_sub(less).max(1),
            Self::DivideBy(Count(divisor)) => cores.div_ceil(divisor),
        }
    }
}

impl Failures {
    pub(crate) fn host_every(&self) -> Option<Duration> {
        self.host_every.as_ref().map(|every| **every.get_ref())
    }
}
