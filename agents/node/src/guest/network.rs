//! Sets up the interfaces with the ioctls of netdevice(7), since images have no `ip`.

use std::ffi::c_char;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;
use std::{fs, thread};

use libc::__c_anonymous_ifr_ifru as RequestValue;
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use topcluster_protocol::guest::Network;

use super::error::GuestError;
use super::etc;
use crate::error::{Cannot, Doing};

const PATCHING_TIME: Duration = Duration::from_millis(50);

/// From `linux/ethtool.h`.
const GET_CHANNELS: u32 = 0x3c;
const SET_CHANNELS: u32 = 0x3d;

fn control_socket() -> Result<OwnedFd, Cannot> {
    socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)
        .doing("open a socket")
}

/// The card stays down, so that a clean state has no frame of another machine's.
pub(super) fn prepare() -> Result<(), Cannot> {
    // No IPv6 leaves a guest, so its search for an address would only cost time.
    let no_ipv6 = |name| fs::write(format!("/proc/sys/net/ipv6/conf/{name}/disable_ipv6"), "1");
    let _ = first_ethernet().map(no_ipv6);
    Interface { control: &control_socket()?, name: "lo" }.raise().doing("bring up lo")
}

pub(super) fn configure(network: &Network) -> Result<(), GuestError> {
    let Network { address, prefix_length, gateway, name_servers, search, mtu, mac } = network;
    let control = control_socket()?;
    let name = first_ethernet().ok_or(GuestError::NoInterface)?;
    let ethernet = Interface { control: &control, name: &name };
    let mask = !u32::MAX.checked_shr((*prefix_length).into()).unwrap_or(0);
    mac.map_or(Ok(()), |mac| ethernet.set_mac(mac))
        .and_then(|()| ethernet.set(libc::SIOCSIFADDR, *address))
        .and_then(|()| ethernet.set(libc::SIOCSIFNETMASK, mask.into()))
        .and_then(|()| {
            mtu.map_or(Ok(()), |mtu| {
                ethernet.request(libc::SIOCSIFMTU, RequestValue { ifru_mtu: mtu.into() })
            })
        })
        .and_then(|()| ethernet.raise())
        .doing(format_args!("give {name} the address {address}/{prefix_length}"))?;
    route_by_default(&control, *gateway).doing("set the default route")?;
    let mut servers: String = name_servers.iter().map(|ip| format!("nameserver {ip}\n")).collect();
    servers.extend((!search.is_empty()).then(|| format!("search {}\n", search.join(" "))));
    Ok(etc::write("/etc/resolv.conf", &servers)?)
}

/// Linux patches its own code shortly after its first connection. QEMU before 8.1 can crash an
/// emulated guest whose other cores run that code meanwhile, so that connection is made alone.
pub(super) fn connect_once() -> Result<(), GuestError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).doing("listen on lo")?;
    let _open = listener.local_addr().and_then(TcpStream::connect).doing("connect on lo")?;
    thread::sleep(PATCHING_TIME);
    Ok(())
}

/// The card's driver began with one queue, for the one processor that was online. It works with
/// any number, so a failure is passed over.
pub(super) fn use_queues(cpus: usize) {
    let (Ok(control), Some(name)) = (control_socket(), first_ethernet()) else { return };
    let ethtool = |channels: &mut [u32; 9]| {
        let ifru_data = channels.as_mut_ptr().cast();
        Interface { control: &control, name: &name }
            .request(libc::SIOCETHTOOL, RequestValue { ifru_data })
    };
    let mut channels = [GET_CHANNELS, 0, 0, 0, 0, 0, 0, 0, 0];
    if ethtool(&mut channels).is_ok() {
        let [command, _, _, _, most, .., combined] = &mut channels;
        (*command, *combined) = (SET_CHANNELS, (*most).min(cpus as u32));
        let _ = ethtool(&mut channels);
    }
}

fn first_ethernet() -> Option<String> {
    let interfaces = fs::read_dir("/sys/class/net").ok()?.flatten().filter(|interface| {
        let kind = fs::read_to_string(interface.path().join("type")).unwrap_or_default();
        kind.trim_end().parse() == Ok(libc::ARPHRD_ETHER)
            && interface.path().join("device").exists()
    });
    interfaces.filter_map(|interface| interface.file_name().into_string().ok()).min()
}

struct Interface<'a> {
    control: &'a OwnedFd,
    name: &'a str,
}

impl Interface<'_> {
    fn raise(&self) -> nix::Result<()> {
        let ifru_flags = (libc::IFF_UP | libc::IFF_MULTICAST) as libc::c_short;
        self.request(libc::SIOCSIFFLAGS, RequestValue { ifru_flags })
    }

    fn set(&self, request: libc::Ioctl, address: Ipv4Addr) -> nix::Result<()> {
        self.request(request, RequestValue { ifru_addr: socket_address(address) })
    }

    fn set_mac(&self, mac: [u8; 6]) -> nix::Result<()> {
        let mut sa_data = [0; 14];
        sa_data[..6].copy_from_slice(&mac.map(|byte| byte as c_char));
        let ifru_hwaddr = libc::sockaddr { sa_family: libc::ARPHRD_ETHER, sa_data };
        self.request(libc::SIOCSIFHWADDR, RequestValue { ifru_hwaddr })
    }

    fn request(&self, request: libc::Ioctl, ifr_ifru: RequestValue) -> nix::Result<()> {
        let mut argument = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru };
        for (slot, byte) in argument.ifr_name.iter_mut().zip(self.name.bytes()) {
            *slot = byte as c_char;
        }
        // SAFETY: each request that is made here reads one `ifreq`, and what that points to.
        Errno::result(unsafe { libc::ioctl(self.control.as_raw_fd(), request, &raw mut argument) })
            .map(drop)
    }
}

fn route_by_default(control: &OwnedFd, gateway: Option<Ipv4Addr>) -> nix::Result<()> {
    // SAFETY: `rtentry` is integers and a pointer that may be null.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    route.rt_dst = socket_address(Ipv4Addr::UNSPECIFIED);
    route.rt_genmask = route.rt_dst;
    let change = |request, route: &libc::rtentry| {
        // SAFETY: both requests read one `rtentry`.
        Errno::result(unsafe { libc::ioctl(control.as_raw_fd(), request, route) }).map(drop)
    };
    let _ = change(libc::SIOCDELRT, &route);
    let Some(gateway) = gateway else { return Ok(()) };
    route.rt_gateway = socket_address(gateway);
    route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
    change(libc::SIOCADDRT, &route)
}

/// A `sockaddr_in`: two bytes of port, then the address.
fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as c_char));
    libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data }
}
