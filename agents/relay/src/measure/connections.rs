//! The round trips that the kernel has timed on this host's TCP connections, from sock_diag(7).

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::libc;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

/// Only this many peers are reported, those with the latest traffic.
const MAX_PEERS: usize = 64;
/// The kernel's least round trip covers five minutes, and is renewed only by sending.
const MAX_IDLE_MS: u32 = 300_000;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_INFO: u16 = 2;
const ESTABLISHED: u32 = 1 << 1;
/// Sizes of `nlmsghdr`, `inet_diag_req_v2`, `inet_diag_msg` and `rtattr`.
const HEADER: usize = 16;
const REQUEST: usize = 56;
const MESSAGE: usize = 72;
const ATTRIBUTE: usize = 4;
/// Offsets in `inet_diag_msg`.
const SOURCE: usize = 8;
const DESTINATION: usize = 24;
/// Offsets in `tcp_info`.
const LAST_DATA_SENT: usize = 44;
const MIN_RTT: usize = 148;

struct Connection {
    peer: IpAddr,
    idle_ms: u32,
    /// Unlike the mean, the minimum is free of queueing and delayed acknowledgements.
    least_micros: u32,
}

pub(super) fn round_trips() -> io::Result<Vec<(IpAddr, Duration)>> {
    let mut peers = HashMap::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        dump(family as u8, |Connection { peer, idle_ms, least_micros }| {
            if idle_ms <= MAX_IDLE_MS && least_micros != u32::MAX {
                let best = peers.entry(peer).or_insert((idle_ms, least_micros));
                *best = (best.0.min(idle_ms), best.1.min(least_micros));
            }
        })?;
    }
    let mut peers = Vec::from_iter(peers);
    peers.sort_unstable_by_key(|&(_, (idle_ms, _))| idle_ms);
    let timed = |(peer, (_, micros)): (_, (_, u32))| (peer, Duration::from_micros(micros.into()));
    Ok(peers.into_iter().take(MAX_PEERS).map(timed).collect())
}

fn dump(family: u8, mut found: impl FnMut(Connection)) -> io::Result<()> {
    let (kind, protocol) = (SockType::Datagram, SockProtocol::NetlinkSockDiag);
    let kernel = socket(AddressFamily::Netlink, kind, SockFlag::SOCK_CLOEXEC, protocol)?;
    send(kernel.as_raw_fd(), &request(family), MsgFlags::empty())?;
    let mut buffer = vec![0; 32 << 10];
    loop {
        let length = recv(kernel.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        let size = |bytes: &[u8]| field(bytes, 0).map(|size| u32::from_ne_bytes(size) as usize);
        for message in records(&buffer[..length], HEADER, size) {
            // Any other kind is the end of the list, or a family that this kernel lacks.
            if field(message, 4) != Some(SOCK_DIAG_BY_FAMILY.to_ne_bytes()) {
                return Ok(());
            }
            connection(&message[HEADER..]).map(&mut found);
        }
    }
}

fn request(family: u8) -> Vec<u8> {
    let mut bytes = [
        &((HEADER + REQUEST) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8],
        &[family, libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1), 0],
        &ESTABLISHED.to_ne_bytes(),
    ]
    .concat();
    bytes.resize(HEADER + REQUEST, 0);
    bytes
}

/// Returns `None` for a connection within this host.
fn connection(message: &[u8]) -> Option<Connection> {
    let address = |offset| match i32::from(*message.first()?) {
        libc::AF_INET => field(message, offset).map(|it: [u8; 4]| Ipv4Addr::from(it).into()),
        _ => field(message, offset).map(|it: [u8; 16]| Ipv6Addr::from(it).to_canonical()),
    };
    let peer = address(DESTINATION).filter(|peer| Some(*peer) != address(SOURCE))?;
    let size = |bytes: &[u8]| field(bytes, 0).map(|size| u16::from_ne_bytes(size).into());
    let mut attributes = records(message.get(MESSAGE..)?, ATTRIBUTE, size);
    let info = attributes.find(|it| field(it, 2) == Some(INET_DIAG_INFO.to_ne_bytes()))?;
    let number = |offset| field(info, ATTRIBUTE + offset).map(u32::from_ne_bytes);
    Some(Connection { peer, idle_ms: number(LAST_DATA_SENT)?, least_micros: number(MIN_RTT)? })
}

/// Splits netlink records. Each begins with its own size, and is padded to four bytes.
fn records(
    mut bytes: &[u8],
    least: usize,
    size: impl Fn(&[u8]) -> Option<usize>,
) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = bytes.get(..size(bytes).filter(|size| *size >= least)?)?;
        bytes = bytes.get(record.len().next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
