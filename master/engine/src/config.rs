//! The site's choices that bear on decisions.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug)]
pub struct Config {
    /// Whether the scheduler lets guests join. If not, `registered` images run `direct`.
    pub registers_guests: bool,
    /// For this long after it has started a job, a scheduler that crashes may forget that and kill the job.
    pub forgets_starts_for: Duration,
    /// Whether the driver stores builds for other nodes to unpack.
    pub keeps_builds: bool,
    /// Absent if the driver reports every placeholder's end by itself.
    pub poll_interval: Option<Duration>,
    /// Beyond this many pending placeholders, only a lane with less than its share of them gets more.
    pub max_pending_placeholders: usize,
    /// How often a fault of the site starts a job again.
    pub max_requeues: usize,
    /// How often a VM that does not boot is replaced within one attempt.
    pub max_reboots: u8,
    /// How long after its placeholder ended an unreachable node may still be running.
    pub lease: Duration,
    /// Added to a placeholder's wall time, besides the estimated deployment.
    pub placeholder_padding: Duration,
    /// How long a communication-heavy job waits for one latency group before it takes any hosts.
    pub group_wait: Duration,
    /// For a job that may need a VM and names no memory, in a queue that has no default.
    pub default_memory_per_core_mib: u64,
    /// For the guest's kernel and agent, beside a payload of 1 GiB. Both overheads grow from there.
    pub guest_overhead_mib: u64,
    /// For the hypervisor's own process.
    pub hypervisor_overhead_mib: u64,
    /// A host's share of a job is split into VMs of at most this many cores.
    pub max_cores_per_vm: Option<u32>,
    /// The longest that a job waits for qualified hosts while others could run it in VMs.
    pub max_patience: Duration,
    pub policy: CachePolicy,
    /// After this long, a request counts half under [`CachePolicy::Adaptive`].
    pub demand_half_life: Duration,
    pub pool: PoolBudget,
    pub room_in_vm: Room,
    pub room_on_host: Room,
    pub costs: CostModel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CachePolicy {
    /// Expected time saved per byte, from recent and queued demand, with the cost of booting.
    #[default]
    Adaptive,
    /// The paper's equations 1 to 4.
    Value,
    Lru,
}

/// For each host.
#[derive(Clone, Copy, Debug)]
pub struct PoolBudget {
    pub paused_memory_mib: u64,
    pub disk_mib: u64,
    pub max_vms: usize,
    /// For users' own images.
    pub images_mib: u64,
    /// How long a VM may go unused.
    pub expiry: Option<Duration>,
}

/// How much a VM or a host's site prefix holds before applications are evicted.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub mib: u64,
    pub apps: usize,
}

/// First estimates, until times have been measured. The rates are the terms of equation 3.
#[derive(Clone, Copy, Debug)]
pub struct CostModel {
    pub boot: Duration,
    pub restore: Duration,
    pub resume: Duration,
    pub fixed_per_app: Duration,
    /// Download, unpack, uncompress, copy, install and configure.
    pub handling_per_mib: Duration,
    pub compiling_per_mib: Duration,
    /// How many times as long a job runs if any of its nodes is a VM.
    pub vm_slowdown: f64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            registers_guests: false,
            forgets_starts_for: Duration::ZERO,
            keeps_builds: true,
            poll_interval: Some(Duration::from_secs(10)),
            max_pending_placeholders: 1000,
            max_requeues: 3,
            max_reboots: 2,
            lease: Duration::from_secs(300),
            placeholder_padding: Duration::from_secs(600),
            group_wait: Duration::from_secs(3600),
            default_memory_per_core_mib: 1024,
            guest_overhead_mib: 256,
            hypervisor_overhead_mib: 160,
            max_cores_per_vm: None,
            max_patience: Duration::from_secs(3600),
            policy: CachePolicy::default(),
            demand_half_life: Duration::from_secs(3 * 24 * 3600),
            pool: PoolBudget {
                paused_memory_mib: 0,
                disk_mib: 50 << 10,
                max_vms: 8,
                images_mib: 32 << 10,
                expiry: Some(Duration::from_secs(7 * 24 * 3600)),
            },
            room_in_vm: Room { mib: 4 << 10, apps: usize::MAX },
            room_on_host: Room { mib: 50 << 10, apps: usize::MAX },
            costs: CostModel {
                boot: Duration::from_secs(20),
                restore: Duration::from_secs(3),
                resume: Duration::from_millis(100),
                fixed_per_app: Duration::from_secs(2),
                handling_per_mib: Duration::from_millis(40),
                compiling_per_mib: Duration::from_secs(2),
                vm_slowdown: 1.1,
            },
        }
    }
}
