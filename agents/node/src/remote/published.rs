//! `--publish`: a process of the owner's listens on the host, and passes each client into the guest.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use futures_util::SinkExt;
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use topcluster_model::MOST_PUBLISHED_PORTS;
use topcluster_protocol::staging::GuestEntrance;
use topcluster_protocol::{listen_everywhere, next_connection};

use super::handshake::{HandshakeError, Key};
use super::server::{Connection, connect};
use super::wire::Frame;
use crate::error::{Cannot, Doing};

/// Anyone may connect, and each client takes two of this process's descriptors.
const MOST_CLIENTS: usize = 256;

/// The ports are served until this is dropped.
#[derive(Default)]
pub(crate) struct Published {
    guest: watch::Sender<Option<GuestEntrance>>,
    ports: BTreeSet<u16>,
    listeners: JoinSet<()>,
}

impl Published {
    /// A repeat, or the next member of an array, finds its ports open.
    pub(crate) fn add(&mut self, guest: GuestEntrance, ports: &[u16]) -> Result<(), Cannot> {
        self.guest.send_replace(Some(guest));
        for &port in ports {
            if !self.ports.contains(&port) && self.ports.len() < MOST_PUBLISHED_PORTS {
                let host = nix::unistd::gethostname().unwrap_or_default();
                let listener = listen_everywhere(port)
                    .doing(format_args!("publish port {port} on {}", host.display()))?;
                self.ports.insert(port);
                self.listeners.spawn(accept(listener, port, self.guest.subscribe()));
            }
        }
        Ok(())
    }
}

async fn accept(listener: TcpListener, port: u16, guest: watch::Receiver<Option<GuestEntrance>>) {
    let mut clients = JoinSet::new();
    loop {
        if clients.len() >= MOST_CLIENTS {
            clients.join_next().await;
        }
        let (client, _) = next_connection(|| listener.accept()).await;
        if let Some(guest) = guest.borrow().clone() {
            clients.spawn(pass_in(client, port, guest));
        }
    }
}

async fn pass_in(client: TcpStream, port: u16, guest: GuestEntrance) -> Result<(), HandshakeError> {
    let is_local = client.local_addr()?.ip().to_canonical().is_loopback();
    let mut connection = connect(guest.address, &Key::new(&guest.secret), guest.rank).await?;
    connection.send(Frame::Forward { port, is_local }).await.map_err(io::Error::other)?;
    Ok(join(connection, client).await?)
}

/// The guest's end. `address` is its own.
pub(crate) async fn forward(
    host: Connection,
    address: IpAddr,
    port: u16,
    is_local: bool,
) -> io::Result<()> {
    let address = if is_local { Ipv4Addr::LOCALHOST.into() } else { address };
    join(host, TcpStream::connect((address, port)).await?).await
}

async fn join(connection: Connection, mut other: TcpStream) -> io::Result<()> {
    let mut parts = connection.into_parts();
    other.set_nodelay(true)?;
    other.write_all(&parts.read_buf).await?;
    copy_bidirectional(&mut parts.io, &mut other).await.map(drop)
}
