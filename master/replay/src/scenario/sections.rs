//! The tables of a scenario file. What a master can be configured with has the master's default.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use smart_default::SmartDefault;
use toml::Spanned;
use topcluster_engine::{CachePolicy, Config};

use super::values::{Count, Fraction, Weight, Within};

pub const MAX_HOSTS: u32 = 100_000;
pub const MAX_CORES: u32 = 10_000_000;

/// A size in MiB, up to 16 TiB.
type Size = Count<{ 1 << 24 }>;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HostGroup {
    pub(crate) count: Count<MAX_HOSTS>,
    pub(crate) cores: Count<MAX_CORES>,
    pub(crate) os: String,
    /// Whether the hosts have a site prefix to install applications into.
    #[serde(default = "yes")]
    pub(crate) installs: bool,
    /// The systems that the hosts have images of. The default is every system in the scenario.
    pub(crate) images: Option<Vec<String>>,
    /// The names of the applications that all these hosts have.
    #[serde(default)]
    pub(crate) preinstalled: Vec<Spanned<String>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Application {
    pub(crate) name: Spanned<String>,
    pub(crate) weight: Option<Weight>,
    #[serde(default = "default_size")]
    pub(crate) size_mib: Size,
    /// The hosts that have the application, numbered from 0 through all groups.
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

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Jobs {
    pub(crate) first: Option<Count<{ u32::MAX }>>,
    pub(crate) cores: Option<Resize>,
    /// Gaps between arrivals are multiplied by this.
    pub(crate) arrival_gaps: Option<Within<0, 1000>>,
    /// The weight of each operating system. If there are none, a job takes any system.
    pub(crate) systems: BTreeMap<String, Weight>,
    pub(crate) draw: Draw,
    /// Under the `resumable` model, the jobs that request at least this long are resumable.
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(3600))]
    pub(crate) resumable_from: Duration,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Resize {
    Log2Minus(u32),
    DivideBy(Count<MAX_CORES>),
}

/// Whether a system and an application are drawn for each user or for each job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Draw {
    #[default]
    PerUser,
    PerJob,
}

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Vms {
    pub(crate) shared: bool,
    pub(crate) max_cores: Option<Count<MAX_CORES>>,
    #[default(Count(Config::default().default_memory_per_core_mib as u32))]
    pub(crate) memory_per_core_mib: Size,
    #[default(Within(Config::default().costs.vm_slowdown))]
    pub(crate) slowdown: Within<1, 1000>,
    #[serde(with = "humantime_serde")]
    #[default(Config::default().max_patience)]
    pub(crate) max_patience: Duration,
}

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Costs {
    #[serde(with = "humantime_serde")]
    #[default(Config::default().costs.boot)]
    pub(crate) boot: Duration,
    /// Of a host's later new VMs of an image.
    #[serde(with = "humantime_serde")]
    pub(crate) clone: Option<Duration>,
    #[serde(with = "humantime_serde")]
    #[default(Config::default().costs.restore)]
    pub(crate) restore: Duration,
    #[serde(with = "humantime_serde")]
    #[default(Config::default().costs.resume)]
    pub(crate) unpause: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) shelve: Duration,
    /// These two are for a resumable job's VM and its checkpoint.
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(60))]
    pub(crate) save: Duration,
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(60))]
    pub(crate) load: Duration,
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(300))]
    pub(crate) build: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) build_per_mib: Duration,
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(10))]
    pub(crate) unpack: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) unpack_per_mib: Duration,
    /// The time from the scheduler's decision until an allocation's keepers have arrived.
    #[serde(with = "humantime_serde")]
    pub(crate) dispatch: Duration,
    /// The time from prepared nodes until the payload runs.
    #[serde(with = "humantime_serde")]
    pub(crate) launch: Duration,
    /// The time from releasing an allocation until the scheduler has its cores again.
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
    /// The room on a host, as a share of the size of all applications together.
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

fn default_size() -> Size {
    Count(100)
}

impl Jobs {
    /// Whether jobs are resized or retimed, so that the log's own waits are for another load.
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

impl Costs {
    /// On a real site a clone takes about a quarter longer than a restore.
    pub(crate) fn of_clone(&self) -> Duration {
        self.clone.unwrap_or(self.restore.saturating_add(self.restore / 4).min(self.boot))
    }
}
