//! host.toml.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, de};
use toml::Spanned;
use topcluster_machine::{FileError, OnFile, this_machine};
use topcluster_protocol::guest::Network;
use topcluster_protocol::host::Accelerator;
use topcluster_relay::{Applications, Settings};

use crate::destination::Destination;
use crate::shared_directories::SharedDirectories;

/// A Unix socket's path has 107 bytes, and a VM's sockets lie below the state directory.
const LONGEST_STATE_DIR: usize = 68;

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
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    name: Option<String>,
    #[serde(deserialize_with = "host_and_port")]
    pub(crate) master: String,
    pub(crate) credential: PathBuf,
    #[serde(default = "default_socket", deserialize_with = "absolute")]
    socket: PathBuf,
    #[serde(default = "default_state_dir", deserialize_with = "state_dir")]
    pub(crate) state_dir: PathBuf,
    #[serde(default = "default_node_agent", deserialize_with = "absolute")]
    pub(crate) node_agent: PathBuf,
    os: Option<String>,
    applications: Option<ApplicationsConfig>,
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
    #[serde(default = "default_libvirt")]
    pub(crate) libvirt: String,
    #[serde(deserialize_with = "absolute")]
    pub(crate) images: PathBuf,
    pub(crate) bridge: String,
    first_address: Ipv4Addr,
    last_address: Spanned<Ipv4Addr>,
    prefix_length: Spanned<u8>,
    gateway: Option<Spanned<Ipv4Addr>>,
    #[serde(default = "hosts_name_servers")]
    pub(crate) name_servers: Vec<IpAddr>,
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
        Self::parse(&text).map_err(|(span, cause)| {
            let line = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
            ConfigError::Invalid { path: path.into(), line, cause }
        })
    }

    fn parse(text: &str) -> Result<Self, Fault> {
        let mut config: Self = toml::from_str(text)
            .map_err(|error| (error.span().unwrap_or_default(), Mistake::Toml(error.into())))?;
        config.vms.as_ref().map(VmConfig::check).transpose()?;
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
            preinstalled: applications.map(|it| it.preinstalled.clone()).unwrap_or_default(),
        }
    }
}

impl VmConfig {
    pub(crate) fn addresses(&self) -> std::ops::RangeInclusive<Ipv4Addr> {
        self.first_address..=*self.last_address.get_ref()
    }

    pub(crate) fn network(&self, address: Ipv4Addr) -> Network {
        Network {
            address,
            prefix_length: *self.prefix_length.get_ref(),
            gateway: self.gateway(),
            name_servers: self.name_servers.clone(),
        }
    }

    pub(crate) fn gateway(&self) -> Option<Ipv4Addr> {
        let hosts = || self.gateway_among(&std::fs::read_to_string("/proc/net/route").ok()?);
        self.gateway.as_ref().map(|gateway| *gateway.get_ref()).or_else(hosts)
    }

    /// The host's default gateway, if guests can reach it. `routes` is the kernel's table.
    fn gateway_among(&self, routes: &str) -> Option<Ipv4Addr> {
        let subnet = |it: Ipv4Addr| it.to_bits() >> (32 - self.prefix_length.get_ref());
        let mut gateways = routes.lines().filter_map(|route| {
            let [_, "00000000", gateway, ..] = Vec::from_iter(route.split('\t'))[..] else {
                return None;
            };
            Some(Ipv4Addr::from(u32::from_str_radix(gateway, 16).ok()?.to_ne_bytes()))
        });
        gateways.find(|gateway| subnet(*gateway) == subnet(self.first_address))
    }

    pub(crate) fn fixed_accelerator(&self) -> Option<Accelerator> {
        match self.accelerator {
            AcceleratorChoice::Auto => None,
            AcceleratorChoice::Kvm => Some(Accelerator::Kvm),
            AcceleratorChoice::Tcg => Some(Accelerator::Tcg),
        }
    }

    fn check(&self) -> Result<(), Fault> {
        let (first, last) = self.addresses().into_inner();
        let length = *self.prefix_length.get_ref();
        if !(1..=30).contains(&length) {
            return Err((self.prefix_length.span(), Mistake::PrefixLength));
        }
        let mask = Ipv4Addr::from(u32::MAX << (32 - length));
        let subnet = first & mask;
        let is_host = |address| subnet < address && address < subnet | !mask;
        if last < first {
            return Err((self.last_address.span(), Mistake::Backwards { first, last }));
        }
        if !is_host(first) || !is_host(last) {
            let cause = Mistake::RangeOutsideSubnet { first, last, subnet, length };
            return Err((self.last_address.span(), cause));
        }
        match &self.gateway {
            Some(gateway) if !is_host(*gateway.get_ref()) => {
                Err((gateway.span(), Mistake::GatewayOutsideSubnet { subnet, length }))
            }
            Some(gateway) if self.addresses().contains(gateway.get_ref()) => {
                Err((gateway.span(), Mistake::GatewayInRange))
            }
            _ => Ok(()),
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

fn host_and_port<'de, D: Deserializer<'de>>(value: D) -> Result<String, D::Error> {
    let text = String::deserialize(value)?;
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text),
        _ => Err(de::Error::custom(format!("`{text}` is not HOST:PORT"))),
    }
}

/// A guest cannot reach a resolver on its host's loopback.
fn hosts_name_servers() -> Vec<IpAddr> {
    let text = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let servers =
        text.lines().filter_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok());
    servers.filter(|server: &IpAddr| server.is_ipv4() && !server.is_loopback()).collect()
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
        assert_eq!(settings.preinstalled, ["gcc/12"]);
    }

    #[test]
    fn guests_take_only_a_default_gateway_in_their_subnet() {
        let vms = load(TEXT).unwrap().vms.unwrap();
        let routes = "Iface\tDestination\tGateway \tFlags\nbr0\t0000010A\t02004D0A\t0003\n\
            eth0\t00000000\t0100A8C0\t0003\n";
        assert_eq!(vms.gateway_among(routes), None);
        let routes = format!("{routes}br0\t00000000\tFE004D0A\t0003\n");
        assert_eq!(vms.gateway_among(&routes), Some([10, 77, 0, 254].into()));
    }

    #[test]
    fn a_file_saved_on_windows_is_read() {
        let config = load(&format!("\u{feff}{}", TEXT.replace('\n', "\r\n"))).unwrap();
        assert_eq!(config.master, "front:7411");
    }

    #[test]
    fn a_mistake_is_reported_with_its_line_and_cause() {
        for (right, wrong, expected) in [
            ("front:7411", "front", ":1: `front` is not HOST:PORT"),
            ("\"/images", "\"images", ":4: the path must begin with /"),
            ("bridge", "brigde", ":5: unknown field `brigde`"),
            ("10.77.1.250", "10.77.1.9", ":7: 10.77.1.9 comes before 10.77.1.10"),
            ("10.77.1.250", "10.78.0.1", ":7: 10.77.1.10 to 10.78.0.1 are not all hosts of"),
            ("= 16", "= 33", ":8: prefix_length must be from 1 to 30"),
            ("10.77.0.1", "10.77.1.20", ":9: the gateway is among the VMs' addresses"),
        ] {
            let message = load(&TEXT.replace(right, wrong)).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
