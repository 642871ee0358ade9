//! One bridge that joins the front node, the hosts and their guests, and leads nowhere else.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::process::Command;

use super::error::{Context, Result, SandboxError};
use super::layout::{self, FRONT, STANDBY};
use super::namespaces::Node;
use super::settings::Settings;

const BRIDGE: &str = "br0";
pub(super) const FRONT_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
pub(super) const STANDBY_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 2);
pub(super) const PREFIX_LENGTH: u8 = 16;
pub(super) const SLURMCTLD_PORT: u16 = 6817;
pub(super) const AGENT_PORT: u16 = 7411;

pub(super) fn bridge(delay_ms: u8) -> String {
    format!("br{delay_ms}")
}

pub(super) fn host_address(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, 10 + number)
}

pub(super) fn guest_addresses(number: u8) -> RangeInclusive<Ipv4Addr> {
    Ipv4Addr::new(10, 77, number, 10)..=Ipv4Addr::new(10, 77, number, 250)
}

pub(super) fn set_up_front(settings: &Settings) -> Result<()> {
    let mut names = format!("127.0.0.1 localhost\n{FRONT_ADDRESS} {FRONT}\n");
    names.extend(settings.hosts().map(|h| format!("{} {}\n", host_address(h.number), h.name)));
    names.extend(settings.standby.then(|| format!("{STANDBY_ADDRESS} {STANDBY}\n")));
    layout::write("/etc/hosts", 0o644, names)?;
    // No name server or directory service can be reached, so none is asked.
    layout::write("/etc/resolv.conf", 0o644, "")?;
    layout::write("/etc/nsswitch.conf", 0o644, "passwd: files\ngroup: files\nhosts: files\n")?;

    ip("link set lo up")?;
    // Left to itself, a bridge changes its hardware address as guests come and go.
    ip(&format!("link add {BRIDGE} address 02:77:00:00:00:01 up type bridge"))?;
    ip(&format!("address add {FRONT_ADDRESS}/{PREFIX_LENGTH} dev {BRIDGE}"))?;
    settings.delays_ms().into_iter().try_for_each(|delay_ms| {
        ip(&format!("link add {} up type bridge", bridge(delay_ms)))?;
        super::slow_link::ends(delay_ms).iter().zip([0, delay_ms]).try_for_each(|(tap, side)| {
            ip(&format!("tuntap add {tap} mode tap"))?;
            ip(&format!("link set {tap} master {} up", bridge(side)))
        })
    })
}

/// Runs on that node. The other end of its veth pair is on the front node, where [`plug_in`] adds it
/// to a bridge.
pub(super) fn set_up_node(name: &str, address: Ipv4Addr) -> Result<()> {
    let front = Node::handle(FRONT, "net");
    ip("link set lo up")?;
    ip(&format!("link add eth0 type veth peer name {name} netns {}", front.display()))?;
    ip(&format!("address add {address}/{PREFIX_LENGTH} dev eth0"))?;
    ip("link set eth0 up")
}

pub(super) fn plug_in(name: &str, delay_ms: u8) -> Result<()> {
    ip(&format!("link set {name} master {} up", bridge(delay_ms)))
}

fn ip(arguments: &str) -> Result<()> {
    let output = Command::new("ip").args(arguments.split(' ')).env("PATH", layout::PATH).output();
    let output = output.to(&format!("run `ip {arguments}`"))?;
    if output.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr).trim().into();
    Err(SandboxError::Ip { arguments: arguments.into(), stderr })
}
