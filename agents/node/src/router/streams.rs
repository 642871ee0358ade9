//! A guest's TCP connections with the outside, whose halves towards the guest smoltcp speaks.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetProtocol, HardwareAddress, IpCidr, Ipv4Packet, TcpPacket};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use topcluster_protocol::router::{GATEWAY, MTU};

use super::outside::Outside;
use super::splice::Splice;
use super::tap::Tap;

/// For each direction. The router's memory is the job's, so only a few connections get the first.
const BUFFER_BYTES: [usize; 2] = [512 << 10, 64 << 10];
const FEW: usize = 16;
const MOST_CONNECTIONS: usize = 4096;
/// Any user of the host can open these, and must not take all of the room.
const MOST_INWARD: usize = 2048;
/// Finds the connections that the guest has forgotten.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
/// Connections from the host come from these ports of the gateway, which no server is given.
const INWARD_PORTS: RangeInclusive<u16> = 61100..=65535;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Ends {
    guest_port: u16,
    remote: SocketAddrV4,
}

pub(super) struct Streams {
    tap: Arc<Tap>,
    began: std::time::Instant,
    interface: Interface,
    sockets: SocketSet<'static>,
    open: HashMap<Ends, (SocketHandle, Splice)>,
    /// The guest's SYN is answered only when the host's connection has succeeded or failed.
    connecting: JoinSet<(Ends, Vec<u8>, io::Result<TcpStream>)>,
    awaited: HashSet<Ends>,
    inward_ports: std::iter::Cycle<RangeInclusive<u16>>,
}

impl Streams {
    pub(super) fn new(tap: Arc<Tap>) -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = getrandom::u64().unwrap_or_default();
        let mut interface =
            Interface::new(config, &mut Device { tap: &tap, packet: None }, Instant::ZERO);
        interface.update_ip_addrs(|all| all.extend([IpCidr::new(GATEWAY.into(), 0)]));
        interface.set_any_ip(true);
        Self {
            tap,
            began: std::time::Instant::now(),
            interface,
            sockets: SocketSet::new(Vec::new()),
            open: HashMap::new(),
            connecting: JoinSet::new(),
            awaited: HashSet::new(),
            inward_ports: INWARD_PORTS.cycle(),
        }
    }

    pub(super) fn take(&mut self, packet: &Ipv4Packet<&[u8]>, outside: &Outside) {
        let Ok(segment) = TcpPacket::new_checked(packet.payload()) else { return };
        let remote = SocketAddrV4::new(packet.dst_addr(), segment.dst_port());
        let (ends, bytes) = (Ends { guest_port: segment.src_port(), remote }, packet.as_ref());
        let is_new = segment.syn() && !segment.ack() && !self.open.contains_key(&ends);
        match outside.target(remote).filter(|_| is_new && self.has_room()) {
            Some(target) => self.connect(ends, bytes.into(), target),
            // smoltcp resets what belongs to no connection.
            None => self.feed(bytes),
        }
    }

    fn has_room(&self) -> bool {
        self.open.len() + self.awaited.len() < MOST_CONNECTIONS
    }

    fn connect(&mut self, ends: Ends, syn: Vec<u8>, target: SocketAddr) {
        if self.awaited.insert(ends) {
            self.connecting.spawn(async move { (ends, syn, TcpStream::connect(target).await) });
        }
    }

    /// Joins a connection on the host to a new one with the guest's `guest_port`.
    pub(super) fn admit(&mut self, host: TcpStream, guest_port: u16) {
        let ends = |port| Ends { guest_port, remote: SocketAddrV4::new(GATEWAY, port) };
        let ports = self.inward_ports.by_ref().take(INWARD_PORTS.len());
        let Some(ends) = ports.map(ends).find(|it| !self.open.contains_key(it)) else { return };
        let (mut socket, guest) = (new_socket(self.open.len()), (self.tap.guest, guest_port));
        let inward = self.open.keys().filter(|ends| ends.guest_port == guest_port).count();
        if inward < MOST_INWARD
            && self.has_room()
            && socket.connect(self.interface.context(), guest, ends.remote).is_ok()
        {
            self.open.insert(ends, (self.sockets.add(socket), Splice::new(host)));
        }
    }

    /// Does all that can be done, and returns how long it may be until there is more.
    pub(super) fn advance(&mut self, context: &mut Context) -> Option<Duration> {
        while let Poll::Ready(Some(Ok((ends, syn, host)))) = self.connecting.poll_join_next(context)
        {
            self.awaited.remove(&ends);
            let mut socket = new_socket(self.open.len());
            if let (Ok(host), Ok(())) = (host, socket.listen(ends.remote)) {
                self.open.insert(ends, (self.sockets.add(socket), Splice::new(host)));
            }
            self.feed(&syn);
        }
        for (handle, splice) in self.open.values_mut() {
            splice.pump(self.sockets.get_mut(*handle), context);
        }
        let (now, mut device) = (self.now(), Device { tap: &self.tap, packet: None });
        self.interface.poll(now, &mut device, &mut self.sockets);
        self.open.retain(|_, (handle, splice)| {
            let is_over = splice.is_over(self.sockets.get(*handle));
            is_over.then(|| self.sockets.remove(*handle)).is_none()
        });
        self.interface.poll_delay(now, &self.sockets).map(Into::into)
    }

    fn feed(&mut self, packet: &[u8]) {
        let (now, mut device) = (self.now(), Device { tap: &self.tap, packet: Some(packet) });
        self.interface.poll_ingress_single(now, &mut device, &mut self.sockets);
    }

    fn now(&self) -> Instant {
        Instant::ZERO + self.began.elapsed().into()
    }
}

/// The host's half does the waiting and the gathering that a real network needs.
fn new_socket(others: usize) -> Socket<'static> {
    let buffer = || SocketBuffer::new(vec![0; BUFFER_BYTES[usize::from(others >= FEW)]]);
    let mut socket = Socket::new(buffer(), buffer());
    socket.set_ack_delay(None);
    socket.set_nagle_enabled(false);
    socket.set_keep_alive(Some(KEEP_ALIVE.into()));
    socket
}

/// Gives smoltcp at most one packet, and the guest all that smoltcp sends.
struct Device<'a> {
    tap: &'a Tap,
    packet: Option<&'a [u8]>,
}

struct Received<'a>(&'a [u8]);
struct Sending<'a>(&'a Tap);

impl phy::Device for Device<'_> {
    type RxToken<'a>
        = Received<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Sending<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Received<'_>, Sending<'_>)> {
        Some((Received(self.packet.take()?), Sending(self.tap)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Sending<'_>> {
        Some(Sending(self.tap))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, MTU.into());
        // A guest leaves its checksums to the device.
        capabilities.checksum.tcp = Checksum::Tx;
        capabilities
    }
}

impl phy::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Sending<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        self.0.send(EthernetProtocol::Ipv4, length, fill)
    }
}
