//! Ends the connections with the outside that a guest had before it moved. Their other halves
//! were sockets of its old router's, and a program that only reads would never find out.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsRawFd;

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrIn, sendto, socket,
};
use smoltcp::wire::{IpProtocol, Ipv4Packet, TcpPacket};
use topcluster_protocol::router::rank_at;

/// Linux answers a SYN on an open connection with an ACK, and the new router that with a reset.
pub(super) fn reset_connections() -> nix::Result<()> {
    let raw =
        socket(AddressFamily::Inet, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::Raw)?;
    let tables = ["tcp", "tcp6"].map(|it| std::fs::read_to_string(format!("/proc/net/{it}")));
    let lines = tables.iter().flatten().flat_map(|table| table.lines());
    for (local, remote) in lines.filter_map(ends) {
        if !remote.ip().is_loopback() && rank_at(*remote.ip()).is_none() {
            sendto(
                raw.as_raw_fd(),
                &syn(remote, local),
                &SockaddrIn::from(local),
                MsgFlags::empty(),
            )?;
        }
    }
    Ok(())
}

/// The ends of an established connection over IPv4, which an IPv6 socket may have too.
fn ends(line: &str) -> Option<(SocketAddrV4, SocketAddrV4)> {
    let read = |end: &str| {
        let (address, port) = end.trim_start_matches("0000000000000000FFFF0000").split_once(':')?;
        let address = u32::from_str_radix(address, 16).ok().filter(|_| address.len() == 8)?;
        let port = u16::from_str_radix(port, 16).ok()?;
        Some(SocketAddrV4::new(Ipv4Addr::from(address.to_ne_bytes()), port))
    };
    match Vec::from_iter(line.split_whitespace())[..] {
        [_, local, remote, "01", ..] => read(local).zip(read(remote)),
        _ => None,
    }
}

fn syn(from: SocketAddrV4, to: SocketAddrV4) -> [u8; 40] {
    let mut bytes = [0; 40];
    let mut packet = Ipv4Packet::new_unchecked(&mut bytes);
    packet.set_version(4);
    packet.set_header_len(20);
    packet.set_total_len(40);
    packet.set_hop_limit(1);
    packet.set_next_header(IpProtocol::Tcp);
    packet.set_src_addr(*from.ip());
    packet.set_dst_addr(*to.ip());
    let mut segment = TcpPacket::new_unchecked(packet.payload_mut());
    segment.set_src_port(from.port());
    segment.set_dst_port(to.port());
    segment.set_header_len(20);
    segment.set_syn(true);
    segment.fill_checksum(&(*from.ip()).into(), &(*to.ip()).into());
    bytes
}
