//! A guest's UDP and pings, each flow of which has a socket on the host.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{Icmpv4Message, Icmpv4Packet, IpProtocol, Ipv4Packet, UdpPacket, UdpRepr};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::task::{AbortHandle, JoinSet};

use super::outside::Outside;
use super::tap::Tap;

/// Beyond this, the flow that has been silent longest is closed.
const MOST_FLOWS: usize = 512;
/// What fits into an IPv4 packet.
const LONGEST_DATAGRAM: usize = 65507;

/// A ping has its identifier in place of the guest's port, and port 0 at the other end.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Ends {
    guest: u16,
    remote: SocketAddrV4,
}

struct Flow {
    socket: Arc<UdpSocket>,
    receiver: AbortHandle,
    last_sent: u64,
}

#[derive(Default)]
pub(super) struct Datagrams {
    flows: HashMap<Ends, Flow>,
    receivers: JoinSet<()>,
    sent: u64,
}

impl Datagrams {
    /// What cannot be sent is dropped.
    pub(super) fn send(&mut self, packet: &Ipv4Packet<&[u8]>, outside: &Outside, tap: &Arc<Tap>) {
        let Some((ends, data)) = read(packet) else { return };
        if !self.flows.contains_key(&ends)
            && let Some(Ok(socket)) = outside.target(ends.remote).map(open)
        {
            self.add(ends, Arc::new(socket), tap.clone());
        }
        if let Some(flow) = self.flows.get_mut(&ends) {
            self.sent += 1;
            flow.last_sent = self.sent;
            // A write also fails to report that an earlier datagram was refused.
            let write = || nix::unistd::write(&*flow.socket, data);
            let _ = write().or_else(|_| write());
        }
    }

    fn add(&mut self, ends: Ends, socket: Arc<UdpSocket>, tap: Arc<Tap>) {
        if self.flows.len() >= MOST_FLOWS
            && let Some((&oldest, _)) = self.flows.iter().min_by_key(|(_, flow)| flow.last_sent)
        {
            self.flows.remove(&oldest).inspect(|flow| flow.receiver.abort());
        }
        while self.receivers.try_join_next().is_some() {}
        let receiver = self.receivers.spawn(receive(ends, socket.clone(), tap));
        self.flows.insert(ends, Flow { socket, receiver, last_sent: 0 });
    }
}

fn read<'a>(packet: &Ipv4Packet<&'a [u8]>) -> Option<(Ends, &'a [u8])> {
    let ends = |guest, port| Ends { guest, remote: SocketAddrV4::new(packet.dst_addr(), port) };
    match packet.next_header() {
        IpProtocol::Udp => {
            let udp =
                UdpPacket::new_checked(packet.payload()).ok().filter(|it| it.dst_port() > 0)?;
            Some((ends(udp.src_port(), udp.dst_port()), udp.payload()))
        }
        IpProtocol::Icmp => {
            let ping = Icmpv4Packet::new_checked(packet.payload()).ok()?;
            (ping.msg_type() == Icmpv4Message::EchoRequest)
                .then(|| (ends(ping.echo_ident(), 0), packet.payload()))
        }
        _ => None,
    }
}

/// A ping works if the host's `net.ipv4.ping_group_range` admits the owner.
fn open(target: SocketAddr) -> io::Result<UdpSocket> {
    let socket = match target {
        _ if target.port() == 0 => {
            let (kind, flags) = (SockType::Datagram, SockFlag::SOCK_CLOEXEC);
            socket(AddressFamily::Inet, kind, flags, SockProtocol::Icmp)?.into()
        }
        SocketAddr::V4(_) => std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
        SocketAddr::V6(_) => std::net::UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
    };
    socket.connect(target)?;
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket)
}

async fn receive(ends: Ends, socket: Arc<UdpSocket>, tap: Arc<Tap>) {
    while socket.ready(Interest::READABLE).await.is_ok() {
        // Most flows are idle, so none keeps a buffer.
        let mut data = Vec::with_capacity(LONGEST_DATAGRAM);
        if socket.try_recv_buf(&mut data).is_ok() {
            deliver(ends, &data, &tap);
        }
    }
}

fn deliver(Ends { guest, remote }: Ends, data: &[u8], tap: &Tap) {
    if remote.port() == 0 {
        return tap.send_from(*remote.ip(), IpProtocol::Icmp, data.len(), |room| {
            room.copy_from_slice(data);
            if let Ok(mut reply) = Icmpv4Packet::new_checked(room) {
                reply.set_echo_ident(guest);
                reply.fill_checksum();
            }
        });
    }
    let header = UdpRepr { src_port: remote.port(), dst_port: guest };
    let [source, target] = [*remote.ip(), tap.guest].map(Into::into);
    tap.send_from(*remote.ip(), IpProtocol::Udp, header.header_len() + data.len(), |room| {
        let (fill, sums) =
            (|it: &mut [u8]| it.copy_from_slice(data), ChecksumCapabilities::default());
        header.emit(&mut UdpPacket::new_unchecked(room), &source, &target, data.len(), fill, &sums);
    });
}
