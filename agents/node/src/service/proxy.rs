//! A component's ports, which stay the same while its instances and the other nodes come and go.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::Pid;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_util::io::{InspectReader, InspectWriter};
use topcluster_protocol::next_connection;

use crate::sync::lock;

const BACKLOG: u32 = 4096;
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// How many instances, and how many peers, one connection tries.
const MAX_TRIES: usize = 3;
/// Keep-alive is needed, since a node that is destroyed does not close its connections.
const KEEPALIVE_S: u32 = 10;
/// Multiples of this spread evenly over 0..1, however few are taken.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

/// A connection from another node is never passed on, so that none can loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    ThisNode,
    AnyNode,
}

/// An instance. Each open connection holds a reference.
pub(super) struct Backend {
    pub(super) address: SocketAddr,
    pub(super) session: Pid,
}

#[derive(Default)]
pub(super) struct Proxy {
    table: Mutex<Table>,
    /// Counts traffic to and from this node's instances.
    bytes: AtomicU64,
}

#[derive(Default)]
struct Table {
    /// The healthy instances, least recently used first.
    instances: Vec<Arc<Backend>>,
    peers: Vec<(SocketAddr, f64)>,
    draw: f64,
}

impl Proxy {
    pub(super) fn listen(self: &Arc<Self>, at: SocketAddr, reach: Reach) -> io::Result<SocketAddr> {
        let socket = if at.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(at)?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        tokio::spawn(self.clone().accept(listener, reach));
        Ok(address)
    }

    pub(super) fn add(&self, backend: Arc<Backend>) {
        lock(&self.table).instances.push(backend);
    }

    pub(super) fn remove(&self, backend: &Arc<Backend>) {
        lock(&self.table).instances.retain(|other| !Arc::ptr_eq(other, backend));
    }

    pub(super) fn set_peers(&self, peers: Vec<(SocketAddr, f64)>) {
        lock(&self.table).peers = peers;
    }

    pub(super) fn sessions(&self) -> Vec<Pid> {
        lock(&self.table).instances.iter().map(|backend| backend.session).collect()
    }

    pub(super) fn take_bytes(&self) -> u64 {
        self.bytes.swap(0, Ordering::Relaxed)
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, reach: Reach) {
        loop {
            let (client, _) = next_connection(|| listener.accept()).await;
            tokio::spawn(self.clone().forward(client, reach));
        }
    }

    async fn forward(self: Arc<Self>, mut client: TcpStream, reach: Reach) -> io::Result<()> {
        let mut choices = lock(&self.table).choices(reach).into_iter();
        let (server, instance) = loop {
            let (address, instance) = choices.next().ok_or(io::ErrorKind::ConnectionRefused)?;
            if let Ok(Ok(server)) = timeout(CONNECT_LIMIT, TcpStream::connect(address)).await {
                break (server, instance);
            }
            // The next assignment restores the peer, if the master still hears from it.
            lock(&self.table).peers.retain(|(peer, _)| *peer != address);
        };
        drop(choices);
        for stream in [&client, &server] {
            stream.set_nodelay(true)?;
            setsockopt(stream, sockopt::KeepAlive, &true)?;
            setsockopt(stream, sockopt::TcpKeepIdle, &KEEPALIVE_S)?;
            setsockopt(stream, sockopt::TcpKeepInterval, &KEEPALIVE_S)?;
        }
        let count = |data: &[u8]| {
            if instance.is_some() {
                self.bytes.fetch_add(data.len() as u64, Ordering::Relaxed);
            }
        };
        let mut server = InspectReader::new(InspectWriter::new(server, count), count);
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
}

impl Table {
    /// Lists, in order: a peer whose turn it is, the least busy instances, and other peers.
    fn choices(&mut self, reach: Reach) -> Vec<(SocketAddr, Option<Arc<Backend>>)> {
        self.instances.sort_by_key(Arc::strong_count);
        let own = self.instances.iter().take(MAX_TRIES).map(|it| (it.address, Some(it.clone())));
        let mut choices: Vec<_> = own.collect();
        self.instances.rotate_left(choices.len().min(1));
        if reach == Reach::AnyNode {
            self.draw = (self.draw + GOLDEN_RATIO).fract();
            let mut left = self.draw;
            let due = self.peers.iter().position(|(_, share)| {
                left -= share;
                left < 0.0
            });
            let peers = self.peers.iter().map(|(address, _)| (*address, None)).enumerate();
            let (first, others): (Vec<_>, Vec<_>) = peers.partition(|(at, _)| Some(*at) == due);
            choices.splice(..0, first.into_iter().map(|(_, peer)| peer));
            choices.extend(others.into_iter().take(MAX_TRIES).map(|(_, peer)| peer));
        }
        choices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn local(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    fn table() -> Table {
        let backend = |port| Arc::new(Backend { address: local(port), session: Pid::from_raw(1) });
        let peers = vec![(local(3), 0.0), (local(4), 0.2)];
        Table { instances: vec![backend(1), backend(2)], peers, draw: 0.0 }
    }

    #[test]
    fn a_peer_gets_its_share_of_calls_and_a_stand_in_none() {
        let mut table = table();
        let mut counts = [0; 5];
        (0..100).for_each(|_| counts[usize::from(table.choices(Reach::AnyNode)[0].0.port())] += 1);
        assert_eq!((counts[1] + counts[2], counts[3], counts[4]), (80, 0, 20));
    }

    #[test]
    fn a_connection_from_outside_goes_to_the_least_busy_instance_and_no_peer() {
        let mut table = table();
        let _connection = table.instances[0].clone();
        for _ in 0..3 {
            let choices = table.choices(Reach::ThisNode);
            assert_eq!(Vec::from_iter(choices.iter().map(|(at, _)| at.port())), [2, 1]);
        }
    }
}
