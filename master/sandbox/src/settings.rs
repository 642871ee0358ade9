//! The shape of a sandbox: as the caller asks for it, and as its directory remembers it.

use std::io::ErrorKind;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use toml::{Table, Value};
use topcluster_model::SchedulerKind;

use super::error::{Context, Result, SandboxError};
use super::layout::{self, PBS_PREFIX, SandboxDir};

pub const MAX_HOSTS: u8 = 64;
const DEFAULT_HOSTS: usize = 2;
const FORMAT: u32 = 1;

/// The scheduler, hosts and overrides that are left out stay as they were when the sandbox last ran.
#[derive(Debug, Default)]
pub struct Options {
    pub hosts: Option<u8>,
    /// Describes host1, host2 and so on.
    pub host_specs: Vec<HostSpec>,
    pub overrides: Vec<Override>,
    /// Start only the scheduler and libvirt.
    pub bare: bool,
    /// Add accounting, limits, cgroups and Slurm's own delays. A sandbox that has had them keeps
    /// them.
    pub realistic: bool,
    /// Give guests no bridge. A sandbox that has had none goes on without.
    pub no_bridge: bool,
    /// Add a node with a second master. A sandbox that has had one keeps it.
    pub standby: bool,
    /// Give each node its own images directory. A sandbox that has had them keeps them.
    pub no_shared_images: bool,
    pub scheduler: Option<SchedulerKind>,
}

/// What a host is declared to have: `os=debian-13,cores=4,memory_mib=8192,preinstalled=app/1.0`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostSpec {
    pub(super) os: Option<String>,
    cores: Option<NonZeroU16>,
    memory_mib: Option<NonZeroU32>,
    pub(super) preinstalled: Vec<String>,
    /// Hosts with the same delay share a bridge, which is this far from the front node's.
    pub(super) delay_ms: u8,
}

/// A key of master.toml and its value: `pool.max_vms=1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Override {
    key: String,
    value: Value,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SpecError {
    #[error("{0:?} is not KEY=VALUE")]
    NotAPair(String),
    #[error("unknown key {0:?}; a host has os, cores, memory_mib, preinstalled and delay_ms")]
    UnknownKey(String),
    #[error("{key} is {value:?}: {cause}")]
    Number { key: String, value: String, cause: std::num::ParseIntError },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    format: u32,
    pub(super) bare: bool,
    #[serde(default)]
    pub(super) realistic: bool,
    #[serde(default)]
    pub(super) no_bridge: bool,
    #[serde(default)]
    pub(super) standby: bool,
    #[serde(default)]
    pub(super) no_shared_images: bool,
    /// Where OpenPBS is installed, if it takes Slurm's place.
    pub(super) pbs: Option<PathBuf>,
    hosts: Vec<HostSpec>,
    pub(super) overrides: Vec<Override>,
}

pub(super) struct Host<'a> {
    pub(super) number: u8,
    pub(super) name: String,
    pub(super) spec: &'a HostSpec,
}

impl Host<'_> {
    /// The name of one of this host's daemons, such as `host1-slurmd`.
    pub(super) fn daemon(&self, role: &str) -> String {
        format!("{}-{role}", self.name)
    }
}

/// Where OpenPBS is installed on the machine.
fn pbs_installation() -> Result<PathBuf> {
    let named = std::env::var_os("TOPCLUSTER_OPENPBS").filter(|path| !path.is_empty());
    let prefix = named.map_or_else(|| PBS_PREFIX.into(), PathBuf::from);
    match prefix.join("sbin/pbs_server").is_file() {
        true => prefix.canonicalize().on("resolve", &prefix),
        false => Err(SandboxError::NoPbs(prefix)),
    }
}

fn pair(text: &str) -> Result<(&str, &str), SpecError> {
    text.split_once('=')
        .map(|(key, value)| (key.trim(), value.trim()))
        .filter(|(key, value)| !key.is_empty() && !value.is_empty())
        .ok_or_else(|| SpecError::NotAPair(text.into()))
}

impl FromStr for HostSpec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let mut spec = Self::default();
        for item in text.split(',').filter(|item| !item.trim().is_empty()) {
            let (key, value) = pair(item)?;
            let number = |cause| SpecError::Number { key: key.into(), value: value.into(), cause };
            match key {
                "os" => spec.os = Some(value.into()),
                "cores" => spec.cores = Some(value.parse().map_err(number)?),
                "memory_mib" => spec.memory_mib = Some(value.parse().map_err(number)?),
                "delay_ms" => spec.delay_ms = value.parse().map_err(number)?,
                "preinstalled" => spec.preinstalled.push(value.into()),
                _ => return Err(SpecError::UnknownKey(key.into())),
            }
        }
        Ok(spec)
    }
}

impl HostSpec {
    pub(super) fn cores(&self) -> u32 {
        self.cores.map_or(2, |cores| cores.get().into())
    }

    pub(super) fn memory_mib(&self) -> u32 {
        self.memory_mib.map_or(self.cores().max(4) * 1024, NonZeroU32::get)
    }
}

impl FromStr for Override {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let (key, value) = pair(text)?;
        // A shell strips the quotes from `vms.boot_timeout="5s"`.
        Ok(Self { key: key.into(), value: value.parse().unwrap_or_else(|_| value.into()) })
    }
}

impl Override {
    pub(super) fn apply(&self, mut table: &mut Table) -> Result<()> {
        let mut parents = self.key.split('.');
        let last = parents.next_back().unwrap_or_default();
        for parent in parents {
            let entry = table.entry(parent).or_insert_with(|| Table::new().into());
            table = entry.as_table_mut().ok_or_else(|| SandboxError::NotATable {
                key: self.key.clone(),
                parent: parent.into(),
            })?;
        }
        table.insert(last.into(), self.value.clone());
        Ok(())
    }
}

impl Settings {
    pub(super) fn resolve(options: Options, earlier: Option<Self>) -> Result<Self> {
        let Options { hosts: count, host_specs: mut hosts, mut overrides, bare, scheduler, .. } =
            options;
        let no_bridge = options.no_bridge || earlier.as_ref().is_some_and(|it| it.no_bridge);
        let no_shared_images =
            options.no_shared_images || earlier.as_ref().is_some_and(|it| it.no_shared_images);
        let realistic = options.realistic || earlier.as_ref().is_some_and(|it| it.realistic);
        let standby = options.standby || earlier.as_ref().is_some_and(|it| it.standby);
        let pbs = match scheduler {
            Some(SchedulerKind::Slurm) => None,
            Some(SchedulerKind::Pbs) => Some(pbs_installation()?),
            None => earlier.as_ref().and_then(|earlier| earlier.pbs.clone()),
        };
        if realistic && pbs.is_some() {
            return Err(SandboxError::RealisticPbs);
        }
        let limit = usize::from(count.unwrap_or(MAX_HOSTS).min(MAX_HOSTS));
        if hosts.len() > limit {
            return Err(SandboxError::TooManyHosts { described: hosts.len(), limit });
        }
        if let Some(earlier) = earlier {
            if hosts.is_empty() {
                hosts = earlier.hosts;
            }
            if overrides.is_empty() {
                overrides = earlier.overrides;
            }
        }
        if count.is_some() {
            hosts.resize(limit, HostSpec::default());
        } else if hosts.is_empty() {
            hosts.resize(DEFAULT_HOSTS, HostSpec::default());
        }
        Ok(Self {
            format: FORMAT,
            bare,
            realistic,
            no_bridge,
            no_shared_images,
            standby,
            pbs,
            hosts,
            overrides,
        })
    }

    pub(super) fn load(dir: &SandboxDir) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let path = dir.settings();
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.on("read", &path)?,
        };
        let invalid = |cause| SandboxError::Settings { path: path.clone(), cause: Box::new(cause) };
        match toml::from_str::<Header>(&text).map_err(invalid)?.format {
            FORMAT => toml::from_str(&text).map(Some).map_err(invalid),
            found => Err(SandboxError::Format { path, found }),
        }
    }

    pub(super) fn save(&self, dir: &SandboxDir) -> Result<()> {
        layout::write(dir.settings(), 0o644, toml::to_string(self)?)
    }

    /// The distinct delays, each of which has a slow link.
    pub(super) fn delays_ms(&self) -> std::collections::BTreeSet<u8> {
        self.hosts.iter().map(|host| host.delay_ms).filter(|delay| *delay > 0).collect()
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = Host<'_>> {
        let host = |(number, spec)| Host { number, name: format!("host{number}"), spec };
        (1..=MAX_HOSTS).zip(&self.hosts).map(host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(specs: &[&str]) -> Options {
        let host_specs = specs.iter().map(|spec| spec.parse().unwrap()).collect();
        Options { host_specs, ..Options::default() }
    }

    fn sizes(settings: &Settings) -> Vec<(u32, u32)> {
        settings.hosts().map(|host| (host.spec.cores(), host.spec.memory_mib())).collect()
    }

    #[test]
    fn a_new_sandbox_has_two_hosts_of_two_cores_and_four_gib() {
        let settings = Settings::resolve(Options::default(), None).unwrap();
        assert_eq!(sizes(&settings), [(2, 4096), (2, 4096)]);
    }

    #[test]
    fn hosts_beyond_those_described_are_ordinary() {
        let options = Options { hosts: Some(2), ..described(&["cores=8, os=debian-13"]) };
        assert_eq!(sizes(&Settings::resolve(options, None).unwrap()), [(8, 8192), (2, 4096)]);
    }

    #[test]
    fn more_descriptions_than_hosts_are_refused() {
        let options = Options { hosts: Some(1), ..described(&["", ""]) };
        let refusal = Settings::resolve(options, None).unwrap_err();
        assert!(matches!(refusal, SandboxError::TooManyHosts { described: 2, limit: 1 }));
    }

    #[test]
    fn a_bad_description_names_the_cause() {
        let cause = |text: &str| text.parse::<HostSpec>().unwrap_err().to_string();
        assert!(cause("cpus=2").starts_with("unknown key \"cpus\""));
        assert!(cause("cores=0").starts_with("cores is \"0\""));
        assert_eq!(cause("debian-13"), "\"debian-13\" is not KEY=VALUE");
    }

    #[test]
    fn a_sandbox_resumes_with_its_hosts_and_overrides() {
        let temporary = tempfile::tempdir().unwrap();
        let dir = SandboxDir::new(temporary.path()).unwrap();
        let overrides = vec!["pool.max_vms=1".parse().unwrap()];
        let first = Options { overrides: overrides.clone(), ..described(&["memory_mib=512"]) };
        Settings::resolve(first, None).unwrap().save(&dir).unwrap();
        let resumed = Settings::resolve(Options::default(), Settings::load(&dir).unwrap()).unwrap();
        assert_eq!((sizes(&resumed), resumed.overrides), (vec![(2, 512)], overrides));
    }

    #[test]
    fn an_override_is_toml_or_else_text() {
        let mut table = toml::toml! { name = "sandbox" };
        for text in ["pool.max_vms=1", "vms.boot_timeout=5s", "admins=['bob']"] {
            text.parse::<Override>().unwrap().apply(&mut table).unwrap();
        }
        let expected = toml::toml! {
            name = "sandbox"
            admins = ["bob"]
            pool.max_vms = 1
            vms.boot_timeout = "5s"
        };
        assert_eq!(table, expected);
        let refusal = "name.x=1".parse::<Override>().unwrap().apply(&mut table).unwrap_err();
        assert_eq!(refusal.to_string(), "cannot set name.x: name is not a table");
    }
}
