//! `master.toml`.

use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use smart_default::SmartDefault;
use topcluster_control::{
    CheckpointPolicy, CopyPolicy, ImagePolicy, Permission, PredictionSettings, ProbeSettings,
    SiteSecret, WarmingPolicy,
};
use topcluster_engine::{CachePolicy, Config as Engine, CostModel, PoolBudget, Room};
use topcluster_model::SchedulerKind;
use topcluster_protocol::host::{Lease, PING_INTERVAL};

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

#[derive(Debug, thiserror::Error)]
#[error("`masters` needs `agents.listen`, and Slurm or PBS as the scheduler")]
pub struct NoStandby;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The master serves one `run`, and nothing that it stores matters afterwards.
    #[serde(skip)]
    pub(crate) is_embedded: bool,
    /// The file and what it said, for a reload.
    #[serde(skip)]
    pub(crate) path: PathBuf,
    #[serde(skip)]
    pub(crate) given: toml::Table,
    #[serde(default)]
    pub(crate) name: SiteName,
    /// Where hosts reach each master that shares `state_dir`. Empty if this one is alone.
    #[serde(default, deserialize_with = "topcluster_protocol::masters")]
    pub(crate) masters: Vec<String>,
    #[serde(default = "default_state_dir")]
    pub(crate) state_dir: PathBuf,
    #[serde(default = "default_socket")]
    pub(crate) socket: PathBuf,
    /// Besides root and the master's own user.
    #[serde(default)]
    pub(crate) admins: Vec<String>,
    /// Owns the jobs that warm the pool and build ahead.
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
    pub(crate) images: Images,
    #[serde(default)]
    pub(crate) checkpoints: Checkpoints,
    #[serde(default)]
    pub(crate) pool: Pool,
    #[serde(default)]
    pub(crate) prediction: PredictionSettings,
    #[serde(default)]
    pub(crate) placement: ProbeSettings,
}

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct SiteName(#[default("topcluster")] pub(crate) String);

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Api {
    pub(crate) listen: Option<SocketAddr>,
    #[default("/etc/topcluster/api.crt")]
    pub(crate) certificate: PathBuf,
    #[default("/etc/topcluster/api.key")]
    pub(crate) key: PathBuf,
    pub(crate) munge: bool,
    #[default(const { NonZeroU32::new(500).unwrap() })]
    pub(crate) requests_per_second: NonZeroU32,
}

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Agents {
    pub(crate) listen: Option<SocketAddr>,
    #[default("/etc/topcluster/agents.pem")]
    pub(crate) credential: PathBuf,
    #[default("/usr/libexec/topcluster/topcluster-node")]
    pub(crate) node_agent: String,
    #[default("/run/topcluster/host.sock")]
    pub(crate) host_socket: PathBuf,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scheduler {
    /// Absent for `local`, where the master starts the keepers itself.
    #[serde(deserialize_with = "kind")]
    pub(crate) kind: Option<SchedulerKind>,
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

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Jobs {
    #[default(Engine::default().max_pending_placeholders)]
    pub(crate) max_pending_holds: usize,
    #[default(Engine::default().max_requeues)]
    pub(crate) max_requeues: usize,
    #[default(1024)]
    pub(crate) max_log_mib: u64,
    #[default(10_240)]
    pub(crate) max_files_mib: u64,
    staging_key: Option<PathBuf>,
    #[default(500)]
    pub(crate) max_sweep_holds: usize,
    #[default(100_000)]
    pub(crate) max_per_user: usize,
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(90 * 24 * 3600))]
    pub(crate) keep: Duration,
    #[serde(with = "humantime_serde")]
    #[default(Engine::default().placeholder_padding)]
    pub(crate) hold_padding: Duration,
    #[serde(with = "humantime_serde")]
    #[default(Engine::default().lease)]
    pub(crate) lease: Duration,
}

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Applications {
    #[default("/opt/topcluster")]
    pub(crate) prefix: PathBuf,
    /// What a node may ask the master to download besides what its template names.
    #[default(vec!["http://deb.debian.org/".into(), "http://security.debian.org/".into()])]
    pub(crate) mirrors: Vec<String>,
    #[default(Engine::default().room_in_vm.mib)]
    pub(crate) room_in_vm_mib: u64,
    #[default(Engine::default().room_on_host.mib)]
    pub(crate) room_on_host_mib: u64,
    /// For the packages and the kept builds on the master's disk.
    #[default(10 << 10)]
    pub(crate) packages_mib: u64,
    #[default(20 << 10)]
    pub(crate) builds_mib: u64,
}

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Images {
    #[default("/var/lib/topcluster-images")]
    pub(crate) directory: PathBuf,
    /// Where hosts copy from that directory. With 0, the system chooses.
    pub(crate) port: u16,
    #[default(CopyPolicy::default().copies)]
    copy: bool,
    #[default(CopyPolicy::default().fan_out)]
    fan_out: NonZeroUsize,
}

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Checkpoints {
    #[serde(deserialize_with = "directory_for_each_user")]
    #[default(CheckpointPolicy::default().directory)]
    directory: String,
    #[serde(with = "humantime_serde")]
    #[default(CheckpointPolicy::default().max_total_time)]
    max_total_time: Duration,
}

/// In a directory that all share, one user could take the name of another's checkpoint.
fn directory_for_each_user<'de, D: serde::Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let path = Some(String::deserialize(from)?)
        .filter(|it| it.starts_with("~/") || it.starts_with('/') && it.contains("%u"));
    path.ok_or_else(|| {
        serde::de::Error::custom(
            "the directory must begin with ~/, or be a whole path with %u for the user",
        )
    })
}

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Vms {
    #[default(Engine::default().default_memory_per_core_mib)]
    pub(crate) default_memory_per_core_mib: u64,
    #[default(Engine::default().guest_overhead_mib)]
    pub(crate) guest_overhead_mib: u64,
    #[default(Engine::default().max_reboots)]
    pub(crate) max_reboots: u8,
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(180))]
    pub(crate) boot_timeout: Duration,
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(60))]
    pub(crate) heartbeat_grace: Duration,
    #[default(Engine::default().costs.vm_slowdown)]
    pub(crate) slowdown: f64,
    #[serde(with = "humantime_serde")]
    #[default(Engine::default().max_patience)]
    pub(crate) max_patience: Duration,
    #[default(ImagePolicy::default().own_images)]
    own_images: Permission,
    #[default(ImagePolicy::default().root)]
    root: Permission,
    pub(crate) registries: Option<Vec<String>>,
    #[default(ImagePolicy::default().max_image_mib)]
    max_image_mib: u64,
}

#[derive(Clone, Debug, SmartDefault, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Pool {
    #[default(Engine::default().policy)]
    pub(crate) policy: CachePolicy,
    #[default(Engine::default().pool.paused_memory_mib)]
    pub(crate) paused_memory_mib: u64,
    #[default(Engine::default().pool.disk_mib)]
    pub(crate) disk_mib: u64,
    #[default(Engine::default().pool.max_vms)]
    pub(crate) max_vms: usize,
    #[default(Engine::default().pool.images_mib)]
    pub(crate) images_mib: u64,
    #[serde(with = "humantime_serde")]
    #[default(Engine::default().pool.expiry)]
    pub(crate) expiry: Option<Duration>,
    #[default(true)]
    warms_itself: bool,
    #[serde(with = "humantime_serde")]
    #[default(Duration::from_secs(20))]
    warm_after: Duration,
}

fn default_state_dir() -> PathBuf {
    "/var/lib/topcluster".into()
}

fn default_socket() -> PathBuf {
    DEFAULT_SOCKET.into()
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let text = std::fs::read_to_string(path)
            .map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })?;
        let read = |given| Ok(Self { path: path.into(), given, ..toml::from_str(&text)? });
        toml::from_str(&text).and_then(read).map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            ConfigError::Invalid {
                path: path.into(),
                line,
                cause: topcluster_doctor::with_nearest_key(error.message()),
            }
        })
    }

    pub fn service_account(&self) -> Option<&str> {
        self.service_account.as_deref()
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.state_dir.join("store")
    }

    pub(crate) fn check_masters(&self) -> Result<(), NoStandby> {
        let has_hosts = self.agents.listen.is_some() && self.scheduler.kind.is_some();
        (self.masters.is_empty() || has_hosts).then_some(()).ok_or(NoStandby)
    }

    /// Absent for `run`, whose user has the disk anyway.
    pub(crate) fn max_files_mib(&self) -> Option<u64> {
        (!self.is_embedded).then_some(self.jobs.max_files_mib)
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
            path: PathBuf::new(),
            given: toml::Table::new(),
            name: SiteName::default(),
            masters: Vec::new(),
            state_dir: directory.join("master"),
            socket: directory.join("master.sock"),
            admins: Vec::new(),
            service_account: None,
            api: Api::default(),
            agents: Agents { host_socket: directory.join("host.sock"), ..Agents::default() },
            scheduler: Scheduler::default(),
            jobs: Jobs {
                max_requeues: 0,
                max_log_mib: u64::MAX,
                staging_key: Some(directory.join("staging.key")),
                ..Jobs::default()
            },
            applications: Applications::default(),
            vms: Vms::default(),
            images: Images::default(),
            checkpoints: Checkpoints::default(),
            pool: Pool::default(),
            prediction: PredictionSettings::default(),
            placement: Default::default(),
        }
    }

    /// Nothing if the master starts the keepers itself.
    pub(crate) fn lease(&self) -> Option<Lease> {
        Some(Lease { term: self.jobs.lease.max(MIN_LEASE), scheduler: self.scheduler.kind? })
    }

    pub(crate) fn for_control(
        &self,
        secret: SiteSecret,
        driver: &dyn topcluster_schedulers::Scheduler,
    ) -> std::io::Result<topcluster_control::Config> {
        Ok(topcluster_control::Config {
            engine: self.for_engine(driver),
            site_name: self.name.0.clone(),
            scheduler: self.scheduler.kind,
            run_in: self.is_embedded.then(std::env::current_dir).transpose()?,
            secret: Some(secret),
            max_jobs_per_user: self.jobs.max_per_user,
            max_open_members: self.jobs.max_sweep_holds,
            keep: Some(self.jobs.keep),
            prefix: self.applications.prefix.clone(),
            mirrors: self.applications.mirrors.clone(),
            image_copies: CopyPolicy { copies: self.images.copy, fan_out: self.images.fan_out },
            checkpoints: CheckpointPolicy {
                directory: self.checkpoints.directory.clone(),
                max_total_time: self.checkpoints.max_total_time,
            },
            warming: self.service_account.as_deref().filter(|_| self.pool.warms_itself).map(
                |account| WarmingPolicy { account: account.into(), after: self.pool.warm_after },
            ),
            boot_timeout: self.vms.boot_timeout,
            heartbeat_grace: self.vms.heartbeat_grace,
            images: ImagePolicy {
                own_images: self.vms.own_images.clone(),
                root: self.vms.root.clone(),
                registries: self.vms.registries.clone(),
                max_image_mib: self.vms.max_image_mib,
            },
            prediction: self.prediction.clone(),
            probes: (!self.is_embedded).then(|| self.placement.clone()),
        })
    }

    fn for_engine(&self, driver: &dyn topcluster_schedulers::Scheduler) -> Engine {
        let Self { jobs, applications, vms, pool, .. } = self;
        let defaults = Engine::default();
        Engine {
            registers_guests: driver.registers_guests(),
            forgets_starts_for: driver.forgets_starts_for(),
            keeps_builds: !self.is_embedded,
            max_pending_placeholders: jobs.max_pending_holds.max(1),
            max_requeues: jobs.max_requeues,
            max_reboots: vms.max_reboots,
            lease: jobs.lease.max(MIN_LEASE),
            placeholder_padding: jobs.hold_padding,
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
                images_mib: pool.images_mib,
                expiry: pool.expiry,
            },
            room_in_vm: Room { mib: applications.room_in_vm_mib, apps: usize::MAX },
            room_on_host: Room { mib: applications.room_on_host_mib, apps: usize::MAX },
            ..defaults
        }
    }
}

fn kind<'de, D: Deserializer<'de>>(value: D) -> Result<Option<SchedulerKind>, D::Error> {
    match &*String::deserialize(value)? {
        "local" => Ok(None),
        "slurm" => Ok(Some(SchedulerKind::Slurm)),
        "pbs" => Ok(Some(SchedulerKind::Pbs)),
        other => Err(de::Error::unknown_variant(other, &["local", "slurm", "pbs"])),
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`{0}` cannot be part of a host name: use up to {MAX_NAME_LENGTH} lower-case letters, digits and hyphens, starting with a letter"
)]
pub(crate) struct BadSiteName(String);

impl TryFrom<String> for SiteName {
    type Error = BadSiteName;

    fn try_from(name: String) -> Result<Self, BadSiteName> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.len() <= MAX_NAME_LENGTH
            && name.chars().all(is_plain)
        {
            return Ok(Self(name));
        }
        Err(BadSiteName(name))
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
