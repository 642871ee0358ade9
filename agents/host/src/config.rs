//! host.toml.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, de};
use tokio::sync::watch;
use toml::Spanned;
use topcluster_machine::{FileError, OnFile, this_machine};
use topcluster_protocol::destination::Destination;
use topcluster_protocol::host::Accelerator;
use topcluster_protocol::masters;
use topcluster_relay::{Applications, Settings};

use crate::bridge::Bridge;
use crate::name_service;
use crate::shared_directories::SharedDirectories;

/// A Unix socket's path has 107 bytes, and a VM's sockets lie below the state directory.
const LONGEST_STATE_DIR: usize = 68;
const LIBVIRT_DAEMONS: [&str; 2] = ["/usr/sbin/libvirtd", "/usr/sbin/virtqemud"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConfigError {
    #[error(transparent)]
    Unreadable(#[from] FileError),
    #[error("{}:{line}: {cause}", path.display())]
    Invalid { path: PathBuf, line: usize, cause: Mistake },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Mistake {
    #[error("{}", topcluster_doctor::with_nearest_key(.0.message()))]
    Toml(Box<toml::de::Error>),
    #[error("prefix_length must be from 1 to 30")]
    PrefixLength,
    #[error("{last} comes before {first}")]
    Backwards { first: Ipv4Addr, last: Ipv4Addr },
    #[error("{first} to {last} are not all hosts of {subnet}/{length}")]
    RangeOutsideSubnet { first: Ipv4Addr, last: Ipv4Addr, subnet: Ipv4Addr, length: u8 },
    #[error("the gateway is not a host of {subnet}/{length}")]
    GatewayOutsideSubnet { subnet: Ipv4Addr, length: u8 },
    #[error("the gateway is among the VMs' addresses")]
    GatewayInRange,
    #[error("a bridge needs first_address, last_address and prefix_length")]
    NoSubnet,
    #[error("addresses and a gateway are for a bridge, and none is named")]
    NoBridge,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    name: Option<String>,
    /// The file as it was read, with which a reload compares it.
    #[serde(skip)]
    pub(crate) given: toml::Table,
    /// There is at least one.
    #[serde(rename = "master", deserialize_with = "masters")]
    pub(crate) masters: Vec<String>,
    pub(crate) credential: PathBuf,
    #[serde(default = "default_socket", deserialize_with = "absolute")]
    socket: PathBuf,
    #[serde(default = "default_state_dir", deserialize_with = "state_dir")]
    pub(crate) state_dir: PathBuf,
    #[serde(default = "default_node_agent", deserialize_with = "absolute")]
    pub(crate) node_agent: PathBuf,
    os: Option<String>,
    applications: Option<ApplicationsConfig>,
    /// Absent if the host runs no VMs.
    pub(crate) vms: Option<VmConfig>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ApplicationsConfig {
    #[serde(default = "default_prefix", deserialize_with = "absolute")]
    prefix: PathBuf,
    build_account: Option<String>,
    #[serde(default)]
    preinstalled: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct VmConfig {
    enabled: Option<bool>,
    #[serde(default = "default_libvirt")]
    pub(crate) libvirt: String,
    #[serde(default = "default_images", deserialize_with = "absolute")]
    pub(crate) images: PathBuf,
    #[serde(rename = "bridge")]
    bridge_name: Option<Spanned<String>>,
    first_address: Option<Spanned<Ipv4Addr>>,
    last_address: Option<Spanned<Ipv4Addr>>,
    prefix_length: Option<Spanned<u8>>,
    gateway: Option<Spanned<Ipv4Addr>>,
    /// Made of the five keys above. Without it, each VM has a router.
    #[serde(skip)]
    pub(crate) bridge: Option<Bridge>,
    name_servers: Option<Vec<IpAddr>>,
    /// Without a list, a guest may connect to other machines as an ordinary user may.
    pub(crate) destinations: Option<Vec<Destination>>,
    pub(crate) shared_directories: Option<SharedDirectories>,
    /// Copied from `[applications]`. It is never shared, since guests have their own.
    #[serde(skip, default = "default_prefix")]
    pub(crate) prefix: PathBuf,
    #[serde(default)]
    accelerator: AcceleratorChoice,
    pub(crate) probe_memory: Option<PathBuf>,
    #[serde(default)]
    pub(crate) keep_failed_disks: usize,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AcceleratorChoice {
    #[default]
    Auto,
    Kvm,
    Tcg,
}

type Fault = (Range<usize>, Mistake);

impl Config {
    pub(crate) fn load(path: &Path) -> Result<Self, ConfigError> {
        let text = std::fs::read_to_string(path).on("read", path)?;
        let has_libvirt = LIBVIRT_DAEMONS.iter().any(|daemon| Path::new(daemon).exists());
        Self::parse(&text, has_libvirt).map_err(|(span, cause)| {
            let line = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
            ConfigError::Invalid { path: path.into(), line, cause }
        })
    }

    fn parse(text: &str, has_libvirt: bool) -> Result<Self, Fault> {
        let malformed =
            |it: toml::de::Error| (it.span().unwrap_or_default(), Mistake::Toml(it.into()));
        let mut config: Self = toml::from_str(text).map_err(malformed)?;
        config.given = toml::from_str(text).map_err(malformed)?;
        if config.vms.is_none() && has_libvirt {
            config.vms = Some(toml::from_str("").map_err(malformed)?);
        }
        if let Some(vms) = &mut config.vms {
            vms.bridge = vms.checked_bridge()?;
        }
        config.vms.take_if(|vms| vms.enabled == Some(false));
        if let (Some(vms), Some(applications)) = (&mut config.vms, &config.applications) {
            vms.prefix.clone_from(&applications.prefix);
        }
        Ok(config)
    }

    pub(crate) fn relay_settings(&self) -> Settings {
        let applications = self.applications.as_ref();
        let installing = applications.filter(|it| it.build_account.is_some());
        Settings {
            name: self.name.clone().unwrap_or_else(|| this_machine().name),
            os: self.os.clone(),
            socket: self.socket.clone(),
            node_agent: vec![self.node_agent.to_string_lossy().into()],
            state_dir: self.state_dir.clone(),
            applications: installing.map(|it| Applications {
                prefix: it.prefix.clone(),
                build_account: it.build_account.clone(),
            }),
            preinstalled: watch::channel(self.preinstalled()).1,
        }
    }

    pub(crate) fn preinstalled(&self) -> Vec<String> {
        self.applications.as_ref().map(|it| it.preinstalled.clone()).unwrap_or_default()
    }
}

impl VmConfig {
    pub(crate) fn name_servers(&self) -> Vec<IpAddr> {
        self.name_servers.clone().unwrap_or_else(name_service::name_servers)
    }

    pub(crate) fn fixed_accelerator(&self) -> Option<Accelerator> {
        match self.accelerator {
            AcceleratorChoice::Auto => None,
            AcceleratorChoice::Kvm => Some(Accelerator::Kvm),
            AcceleratorChoice::Tcg => Some(Accelerator::Tcg),
        }
    }

    fn checked_bridge(&self) -> Result<Option<Bridge>, Fault> {
        let Self { bridge_name, first_address, last_address, prefix_length, gateway, .. } = self;
        let Some(name) = bridge_name else {
            let stray = [first_address, last_address, gateway].into_iter().flatten();
            let stray = stray.map(Spanned::span).chain(prefix_length.iter().map(Spanned::span));
            return stray.map(|span| Err((span, Mistake::NoBridge))).next().unwrap_or(Ok(None));
        };
        let (Some(first_address), Some(last_address), Some(prefix_length)) =
            (first_address, last_address, prefix_length)
        else {
            return Err((name.span(), Mistake::NoSubnet));
        };
        let (first, last) = (*first_address.get_ref(), *last_address.get_ref());
        let length = *prefix_length.get_ref();
        if !(1..=30).contains(&length) {
            return Err((prefix_length.span(), Mistake::PrefixLength));
        }
        let mask = Ipv4Addr::from(u32::MAX << (32 - length));
        let subnet = first & mask;
        let is_host = |address| subnet < address && address < subnet | !mask;
        if last < first {
            return Err((last_address.span(), Mistake::Backwards { first, last }));
        }
        if !is_host(first) || !is_host(last) {
            let cause = Mistake::RangeOutsideSubnet { first, last, subnet, length };
            return Err((last_address.span(), cause));
        }
        match gateway {
            Some(gateway) if !is_host(*gateway.get_ref()) => {
                Err((gateway.span(), Mistake::GatewayOutsideSubnet { subnet, length }))
            }
            Some(gateway) if (first..=last).contains(gateway.get_ref()) => {
                Err((gateway.span(), Mistake::GatewayInRange))
            }
            _ => Ok(Some(Bridge {
                name: name.get_ref().clone(),
                addresses: first..=last,
                prefix_length: length,
                gateway: gateway.as_ref().map(|it| *it.get_ref()),
            })),
        }
    }
}

fn absolute<'de, D: Deserializer<'de>>(value: D) -> Result<PathBuf, D::Error> {
    let path = Some(PathBuf::deserialize(value)?).filter(|path| path.is_absolute());
    path.ok_or_else(|| de::Error::custom("the path must begin with /"))
}

fn state_dir<'de, D: Deserializer<'de>>(value: D) -> Result<PathBuf, D::Error> {
    let path = Some(absolute(value)?).filter(|path| path.as_os_str().len() <= LONGEST_STATE_DIR);
    path.ok_or_else(|| {
        de::Error::custom(format!("sockets lie below it, so it may have {LONGEST_STATE_DIR} bytes"))
    })
}

fn default_socket() -> PathBuf {
    topcluster_protocol::adoption::DEFAULT_HOST_SOCKET.into()
}

fn default_state_dir() -> PathBuf {
    "/var/lib/topcluster-host".into()
}

fn default_node_agent() -> PathBuf {
    "/usr/libexec/topcluster/topcluster-node".into()
}

fn default_prefix() -> PathBuf {
    "/opt/topcluster".into()
}

fn default_images() -> PathBuf {
    "/var/lib/topcluster-images".into()
}

fn default_libvirt() -> String {
    "qemu:///system".into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = r#"master = "front:7411"
credential = "/etc/topcluster/agents.pem"
[vms]
images = "/images"
bridge = "br0"
first_address = "10.77.1.10"
last_address = "10.77.1.250"
prefix_length = 16
gateway = "10.77.0.1"
[applications]
preinstalled = ["gcc/12"]
"#;

    fn load(text: &str) -> Result<Config, ConfigError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Config::load(file.path())
    }

    #[test]
    fn without_a_build_account_a_host_installs_nothing() {
        let settings = load(TEXT).unwrap().relay_settings();
        assert!(settings.applications.is_none());
        assert_eq!(*settings.preinstalled.borrow(), ["gcc/12"]);
    }

    #[test]
    fn a_host_with_libvirt_runs_vms_unless_it_is_told_not_to() {
        let (bare, _) = TEXT.split_once("[vms]").unwrap();
        let vms = |text: &str, has_libvirt| Config::parse(text, has_libvirt).unwrap().vms;
        let default = vms(bare, true).unwrap();
        assert!(default.bridge.is_none() && default.images == default_images());
        assert!(vms(bare, false).is_none());
        assert!(vms(&format!("{bare}[vms]\nenabled = false"), true).is_none());
        assert_eq!(vms(TEXT, false).unwrap().bridge.unwrap().name, "br0");
    }

    #[test]
    fn a_file_saved_on_windows_is_read() {
        let config = load(&format!("\u{feff}{}", TEXT.replace('\n', "\r\n"))).unwrap();
        assert_eq!(config.masters, ["front:7411"]);
    }

    #[test]
    fn a_mistake_is_reported_with_its_line_and_cause() {
        for (right, wrong, expected) in [
            ("front:7411", "front", ":1: `front` is not HOST:PORT"),
            ("\"front:7411\"", "[\"a:1\", \"b\"]", ":1: `b` is not HOST:PORT"),
            ("front:7411", "a:1,b:1", ":1: `a:1,b:1` is not HOST:PORT; write several as"),
            ("\"front:7411\"", "[]", ":1: give HOST:PORT, or a list of them"),
            ("\"/images", "\"images", ":4: the path must begin with /"),
            ("bridge", "brigde", ":5: unknown field `brigde`"),
            ("10.77.1.250", "10.77.1.9", ":7: 10.77.1.9 comes before 10.77.1.10"),
            ("10.77.1.250", "10.78.0.1", ":7: 10.77.1.10 to 10.78.0.1 are not all hosts of"),
            ("bridge = \"br0\"", "", ":6: addresses and a gateway are for a bridge"),
            ("prefix_length = 16", "", ":5: a bridge needs first_address"),
            ("= 16", "= 33", ":8: prefix_length must be from 1 to 30"),
            ("10.77.0.1", "10.77.1.20", ":9: the gateway is among the VMs' addresses"),
        ] {
            let message = load(&TEXT.replace(right, wrong)).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
