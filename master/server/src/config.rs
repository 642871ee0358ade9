//! `master.toml`.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use topcluster_engine::{CachePolicy, CostModel, PoolBudget, Room};
use topcluster_protocol::host::{Lease, PING_INTERVAL, SiteScheduler};

pub const DEFAULT_SOCKET: &str = "/run/topcluster/master.sock";
/// With `-vm` and a number it must still be one label of a host name.
const MAX_NAME_LENGTH: usize = 32;
/// A host must hear a few pings within it.
const MIN_LEASE: Duration = PING_INTERVAL.saturating_mul(4);

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{}:{line}: {cause}", path.display())]
    Invalid { path: PathBuf, line: usize, cause: String },
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(skip)]
    pub(crate) is_embedded: bool,
    #[serde(default)]
    pub(crate) name: SiteName,
    #[serde(default = "default_state_dir")]
    pub(crate) state_dir: PathBuf,
    #[serde(default = "default_socket")]
    pub(crate) socket: PathBuf,
    /// Besides root and the master's own user.
    #[serde(default)]
    pub(crate) admins: Vec<String>,
    /// Owns the holds that warm the pool and build ahead.
    pub(crate) service_account: Option<String>,
    #[serde(default)]
    pub(crate) api: Api,
    #[serde(default)]
    pub(crate) agents: Agents,
    pub(crate) scheduler: Scheduler,
    #[serde(default)]
    pub(crate) jobs: Jobs,
    #[serde(default)]
    pub(crate) applications: Applications,
    #[serde(default)]
    pub(crate) vms: Vms,
    #[serde(default)]
    pub(crate) pool: Pool,
    #[serde(default)]
    pub(crate) prediction: crate::sizing::Settings,
    #[serde(default)]
    pub(crate) placement: crate::survey::Settings,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct SiteName(pub(crate) String);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Api {
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
    pub(crate) munge: bool,
    pub(crate) requests_per_second: NonZeroU32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Agents {
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) credential: PathBuf,
    pub(crate) node_agent: String,
    pub(crate) host_socket: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scheduler {
    pub(crate) kind: SchedulerKind,
    #[serde(default, alias = "queues")]
    pub(crate) partitions: Vec<String>,
    pub(crate) virtual_partition: Option<String>,
    pub(crate) guest_account: Option<String>,
    pub(crate) munge_key: Option<PathBuf>,
    #[serde(default)]
    pub(crate) requeue_at_head: bool,
    #[serde(default)]
    pub(crate) register_guests: bool,
    pub(crate) host_set_resource: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SchedulerKind {
    Local,
    Slurm,
    Pbs,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Jobs {
    pub(crate) max_pending_holds: usize,
    pub(crate) max_requeues: usize,
    pub(crate) max_log_mib: u64,
    pub(crate) max_files_mib: u64,
    staging_key: Option<PathBuf>,
    pub(crate) max_sweep_holds: usize,
    pub(crate) max_per_user: usize,
    #[serde(with = "humantime_serde")]
    pub(crate) keep: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) hold_padding: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) lease: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Applications {
    pub(crate) prefix: PathBuf,
    /// What a node may ask the master to download besides what its template names.
    pub(crate) mirrors: Vec<String>,
    pub(crate) room_in_vm_mib: u64,
    pub(crate) room_on_host_mib: u64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Vms {
    pub(crate) default_memory_per_core_mib: u64,
    pub(crate) guest_overhead_mib: u64,
    pub(crate) max_reboots: u8,
    #[serde(with = "humantime_serde")]
    pub(crate) boot_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub(crate) heartbeat_grace: Duration,
    pub(crate) slowdown: f64,
    #[serde(with = "humantime_serde")]
    pub(crate) max_patience: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Pool {
    pub(crate) policy: CachePolicy,
    pub(crate) paused_memory_mib: u64,
    pub(crate) disk_mib: u64,
    pub(crate) max_vms: usize,
    #[serde(with = "humantime_serde")]
    pub(crate) expiry: Option<Duration>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let text = std::fs::read_to_string(path)
            .map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })?;
        toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            ConfigError::Invalid {
                path: path.into(),
                line,
                cause: topcluster_doctor::with_nearest_key(error.message()),
            }
        })
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub(crate) fn staging_key(&self) -> PathBuf {
        let beside = || self.agents.credential.with_file_name("staging.key");
        self.jobs.staging_key.clone().unwrap_or_else(beside)
    }

    /// Beside the socket. Whoever reaches it proves nothing by that, and needs a token.
    pub(crate) fn tunnel_socket(&self) -> PathBuf {
        self.socket.with_extension("tunnel.sock")
    }

    /// A site of one machine with all its state under one directory.
    pub(crate) fn local(directory: &Path) -> Self {
        Self {
            is_embedded: true,
            name: SiteName::default(),
            state_dir: directory.join("master"),
            socket: directory.join("master.sock"),
            admins: Vec::new(),
            service_account: None,
            api: Api::default(),
            agents: Agents { host_socket: directory.join("host.sock"), ..Agents::default() },
            scheduler: Scheduler {
                kind: SchedulerKind::Local,
                partitions: Vec::new(),
                virtual_partition: None,
                guest_account: None,
                munge_key: None,
                requeue_at_head: false,
                register_guests: false,
                host_set_resource: None,
            },
            jobs: Jobs {
                max_requeues: 0,
                max_log_mib: u64::MAX,
                staging_key: Some(directory.join("staging.key")),
                ..Jobs::default()
            },
            applications: Applications::default(),
            vms: Vms::default(),
            pool: Pool::default(),
            prediction: crate::sizing::Settings::default(),
            placement: Default::default(),
        }
    }

    /// Nothing if the master starts the keepers itself.
    pub(crate) fn lease(&self) -> Option<Lease> {
        let scheduler = match self.scheduler.kind {
            SchedulerKind::Local => return None,
            SchedulerKind::Slurm => SiteScheduler::Slurm,
            SchedulerKind::Pbs => SiteScheduler::Pbs,
        };
        Some(Lease { term: self.jobs.lease.max(MIN_LEASE), scheduler })
    }

    pub(crate) fn for_engine(&self) -> topcluster_engine::Config {
        let Self { jobs, applications, vms, pool, .. } = self;
        let defaults = topcluster_engine::Config::default();
        topcluster_engine::Config {
            max_pending_holds: jobs.max_pending_holds.max(1),
            max_requeues: jobs.max_requeues,
            max_reboots: vms.max_reboots,
            lease: jobs.lease.max(MIN_LEASE),
            hold_padding: jobs.hold_padding,
            group_wait: self.placement.group_wait,
            default_memory_per_core_mib: vms.default_memory_per_core_mib,
            guest_overhead_mib: vms.guest_overhead_mib,
            max_patience: vms.max_patience,
            costs: CostModel { vm_slowdown: vms.slowdown.max(1.0), ..defaults.costs },
            policy: pool.policy,
            pool: PoolBudget {
                paused_memory_mib: pool.paused_memory_mib,
                disk_mib: pool.disk_mib,
                max_vms: pool.max_vms,
                expiry: pool.expiry,
            },
            room_in_vm: Room { mib: applications.room_in_vm_mib, apps: usize::MAX },
            room_on_host: Room { mib: applications.room_on_host_mib, apps: usize::MAX },
            ..defaults
        }
    }
}

impl TryFrom<String> for SiteName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.len() <= MAX_NAME_LENGTH
            && name.chars().all(is_plain)
        {
            return Ok(Self(name));
        }
        Err(format!(
            "`{name}` cannot be part of a host name: use up to {MAX_NAME_LENGTH} lower-case \
             letters, digits and hyphens, starting with a letter"
        ))
    }
}

impl Default for SiteName {
    fn default() -> Self {
        Self("topcluster".into())
    }
}

fn default_state_dir() -> PathBuf {
    "/var/lib/topcluster".into()
}

fn default_socket() -> PathBuf {
    DEFAULT_SOCKET.into()
}

impl Default for Api {
    fn default() -> Self {
        Self {
            listen: None,
            certificate: "/etc/topcluster/api.crt".into(),
            key: "/etc/topcluster/api.key".into(),
            munge: false,
            requests_per_second: const { NonZeroU32::new(500).unwrap() },
        }
    }
}

impl Default for Agents {
    fn default() -> Self {
        Self {
            listen: None,
            credential: "/etc/topcluster/agents.pem".into(),
            node_agent: "/usr/libexec/topcluster/topcluster-node".into(),
            host_socket: "/run/topcluster/host.sock".into(),
        }
    }
}

impl Default for Jobs {
    fn default() -> Self {
        let engine = topcluster_engine::Config::default();
        Self {
            max_pending_holds: engine.max_pending_holds,
            max_requeues: engine.max_requeues,
            max_log_mib: 1024,
            max_files_mib: 10_240,
            staging_key: None,
            max_sweep_holds: 500,
            max_per_user: 100_000,
            keep: Duration::from_secs(90 * 24 * 3600),
            hold_padding: engine.hold_padding,
            lease: engine.lease,
        }
    }
}

impl Default for Applications {
    fn default() -> Self {
        let engine = topcluster_engine::Config::default();
        Self {
            prefix: "/opt/topcluster".into(),
            mirrors: vec!["http://deb.debian.org/".into(), "http://security.debian.org/".into()],
            room_in_vm_mib: engine.room_in_vm.mib,
            room_on_host_mib: engine.room_on_host.mib,
        }
    }
}

impl Default for Vms {
    fn default() -> Self {
        let engine = topcluster_engine::Config::default();
        Self {
            default_memory_per_core_mib: engine.default_memory_per_core_mib,
            guest_overhead_mib: engine.guest_overhead_mib,
            max_reboots: engine.max_reboots,
            boot_timeout: Duration::from_secs(180),
            heartbeat_grace: Duration::from_secs(60),
            slowdown: engine.costs.vm_slowdown,
            max_patience: engine.max_patience,
        }
    }
}

impl Default for Pool {
    fn default() -> Self {
        let engine = topcluster_engine::Config::default();
        let PoolBudget { paused_memory_mib, disk_mib, max_vms, expiry } = engine.pool;
        Self { policy: engine.policy, paused_memory_mib, disk_mib, max_vms, expiry }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Config, ConfigError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        Config::load(file.path())
    }

    #[test]
    fn by_default_nothing_listens_on_the_network_and_no_memory_is_set_aside() {
        let config = load("[scheduler]\nkind = \"local\"").unwrap();
        assert_eq!((config.api.listen, config.agents.listen), (None, None));
        assert_eq!(config.pool.paused_memory_mib, 0);
    }

    #[test]
    fn a_file_saved_on_windows_is_read() {
        let config = load("\u{feff}name = \"north\"\r\n[scheduler]\r\nkind = \"slurm\"\r\n");
        assert_eq!(config.unwrap().name.0, "north");
    }

    #[test]
    fn a_wrong_key_is_reported_with_its_line() {
        let error = load("[scheduler]\nkind = \"local\"\n[pool]\nmax_vm = 3").unwrap_err();
        assert!(error.to_string().contains(":4: unknown field `max_vm`"), "{error}");
    }

    #[test]
    fn a_name_that_cannot_name_vms_is_refused() {
        let error = load("name = \"North Site\"\n[scheduler]\nkind = \"local\"").unwrap_err();
        assert!(error.to_string().contains(":1: `North Site` cannot be part"), "{error}");
    }
}
