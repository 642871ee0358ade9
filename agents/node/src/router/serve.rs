//! The router's process: gives up root, and sends each of the guest's frames on its way.

use std::fs::File;
use std::future::poll_fn;
use std::io::{self, Read, Seek, Write};
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use smoltcp::wire::IpProtocol;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use topcluster_protocol::router::{
    ENTRANCE_PORT, RouterPorts, RouterSettings, address_of, rank_at,
};
use topcluster_protocol::{listen_everywhere, next_connection, pack, unpack};

use super::datagrams::Datagrams;
use super::outside::Outside;
use super::peers::{self, Peers};
use super::streams::Streams;
use super::tap::{LONGEST_FRAME, Tap};
use crate::error::{Cannot, Doing};
use crate::helper;
use crate::remote::{Key, Server};

const IDLE: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub(crate) struct Route {
    /// The file in which the host agent keeps the router's settings
    settings: PathBuf,
}

pub(super) struct Router {
    tap: Arc<Tap>,
    /// The settings' file, which the owner could not open.
    file: File,
    outside: Outside,
    peers: Peers,
    streams: Streams,
    datagrams: Datagrams,
    entrance: TcpListener,
    _receiver: JoinSet<()>,
}

impl Route {
    pub(crate) async fn serve(self) -> Result<u8, Cannot> {
        let reading = format!("read {}", self.settings.display());
        let file = File::open(&self.settings).doing(&reading)?;
        let owner = read_settings(&file).doing(&reading)?.owner;
        // A process that changes its user after its start cannot be traced, so the owner never gets
        // the device or the file.
        owner.assume().doing(format_args!("become {}", owner.name))?;
        let (router, ports) = Router::new(helper::begin()?, file).await?;
        let said = pack(&ports).map_err(Into::into).and_then(|it| io::stdout().write_all(&it));
        said.and_then(|()| io::stdout().flush()).doing("answer the host agent")?;
        router.run().await.doing("read the guest's frames")
    }
}

fn read_settings(mut file: &File) -> io::Result<RouterSettings> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(unpack(&bytes)?)
}

impl Router {
    pub(super) async fn new(device: OwnedFd, file: File) -> Result<(Self, RouterPorts), Cannot> {
        let RouterSettings { rank, guest_mac, secret, name_servers, destinations, .. } =
            read_settings(&file).doing("read the router's settings")?;
        let tap =
            Tap::new(device, address_of(rank), guest_mac).doing("watch the guest's device")?;
        let (tap, key) = (Arc::new(tap), Key::new(&format!("router {secret}")));
        let listener = listen_everywhere(0).doing("listen for the job's other routers")?;
        let server = Server::on(listener, key.clone(), rank)?;
        let entrance = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.doing("listen on lo")?;
        let local = entrance.local_addr().doing("listen on lo")?;
        let ports = RouterPorts { peers: server.port, entrance: local.port() };
        let (mut receiver, guest) = (JoinSet::new(), tap.clone());
        receiver.spawn(server.serve(async move |peer| drop(peers::receive(peer, &guest).await)));
        let router = Self {
            file,
            outside: Outside { name_servers, destinations },
            peers: Peers::new(key),
            streams: Streams::new(tap.clone()),
            datagrams: Datagrams::default(),
            entrance,
            tap,
            _receiver: receiver,
        };
        Ok((router, ports))
    }

    pub(super) async fn run(mut self) -> io::Result<u8> {
        let (mut frame, mut timer) = (vec![0; LONGEST_FRAME], std::pin::pin!(sleep(IDLE)));
        loop {
            let streams = poll_fn(|context| {
                let due = self.streams.advance(context).map(|delay| Instant::now() + delay);
                // A timer that is early only costs a turn, and setting one may cost a system call.
                if timer.is_elapsed() || due.is_some_and(|due| due < timer.deadline()) {
                    timer.as_mut().reset(due.unwrap_or(Instant::now() + IDLE));
                }
                timer.as_mut().poll(context)
            });
            tokio::select! {
                biased;
                (connection, _) = next_connection(|| self.entrance.accept()) => {
                    self.streams.admit(connection, ENTRANCE_PORT);
                }
                () = streams => {}
                length = self.tap.receive(&mut frame) => self.route(&frame[..length?]),
            }
        }
    }

    fn route(&mut self, frame: &[u8]) {
        let Some(packet) = self.tap.packet_in(frame) else { return };
        if let Some(rank) = rank_at(packet.dst_addr()) {
            // The host agent writes the list before the guest can know of its peers.
            if self.peers.routers.is_empty() {
                self.peers.routers =
                    read_settings(&self.file).map(|it| it.peers).unwrap_or_default();
            }
            return self.peers.send(rank, frame);
        }
        match packet.next_header() {
            _ if packet.more_frags() || packet.frag_offset() > 0 => {}
            IpProtocol::Tcp => self.streams.take(&packet, &self.outside),
            _ => self.datagrams.send(&packet, &self.outside, &self.tap),
        }
    }
}
