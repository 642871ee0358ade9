//! Routers whose guests are sockets.

use std::io::{Seek, Write};
use std::net::{Ipv4Addr, SocketAddr};

use smoltcp::wire::{Ipv4Packet, UdpPacket};
use tokio::net::{UdpSocket, UnixDatagram};
use topcluster_protocol::guest::Account;
use topcluster_protocol::pack;
use topcluster_protocol::router::{GATEWAY, RouterSettings, address_of};

use super::serve::Router;

const MAC: [u8; 6] = [0x52, 0x54, 0, 0, 0, 1];

struct Guest {
    device: UnixDatagram,
    router: SocketAddr,
}

impl Guest {
    async fn new(rank: u32, secret: &str, peer: Option<SocketAddr>) -> Self {
        let settings = RouterSettings {
            owner: Account { name: "a".into(), uid: 1, groups: Vec::new(), home: "/".into() },
            rank,
            guest_mac: MAC,
            secret: secret.into(),
            name_servers: Vec::new(),
            destinations: None,
            peers: vec![peer],
        };
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&pack(&settings).unwrap()).and(file.rewind()).unwrap();
        let (device, theirs) = UnixDatagram::pair().unwrap();
        let (router, ports) = Router::new(theirs.into_std().unwrap().into(), file).await.unwrap();
        tokio::task::spawn_local(router.run());
        Self { device, router: (Ipv4Addr::LOCALHOST, ports.peers).into() }
    }

    async fn send(&self, source: Ipv4Addr, target: Ipv4Addr, port: u16, text: &str) {
        let length = |header: usize| ((header + text.len()) as u16).to_be_bytes();
        let frame = [
            &[0; 16][..],
            &MAC,
            &[8, 0, 0x45, 0],
            &length(28),
            &[0, 0, 0, 0, 64, 17, 0, 0],
            &source.octets(),
            &target.octets(),
            &[0, 7],
            &port.to_be_bytes(),
            &length(8),
            &[0, 0],
            text.as_bytes(),
        ];
        self.device.send(&frame.concat()).await.unwrap();
    }

    async fn receive(&self) -> (Ipv4Addr, String) {
        let mut frame = [0; 100];
        self.device.recv(&mut frame).await.unwrap();
        let packet = Ipv4Packet::new_checked(&frame[24..]).unwrap();
        let text = UdpPacket::new_checked(packet.payload()).unwrap().payload();
        (packet.src_addr(), String::from_utf8_lossy(text).into())
    }
}

#[tokio::test]
async fn only_the_jobs_own_guests_are_heard_and_only_under_their_own_addresses() {
    let run = async {
        let first = Guest::new(0, "job", None).await;
        let stranger = Guest::new(1, "another job", Some(first.router)).await;
        let second = Guest::new(1, "job", Some(first.router)).await;
        stranger.send(address_of(1), address_of(0), 9, "stranger").await;
        second.send(address_of(2), address_of(0), 9, "forged").await;
        for text in ["one", "two"] {
            second.send(address_of(1), address_of(0), 9, text).await;
            assert_eq!(first.receive().await, (address_of(1), text.into()));
        }
    };
    tokio::task::LocalSet::new().run_until(run).await;
}

#[tokio::test]
async fn a_datagram_leaves_from_an_unprivileged_port_and_its_answer_returns() {
    let run = async {
        let (guest, mut text) = (Guest::new(0, "job", None).await, [0; 9]);
        let server = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        for junk in [&[][..], &[0; 23], &[0xff; 60]] {
            guest.device.send(junk).await.unwrap();
        }
        guest.send(address_of(0), GATEWAY, server.local_addr().unwrap().port(), "ask").await;
        let (length, from) = server.recv_from(&mut text).await.unwrap();
        assert!(&text[..length] == b"ask" && from.port() >= 1024);
        server.send_to(b"answer", from).await.unwrap();
        assert_eq!(guest.receive().await, (GATEWAY, "answer".into()));
    };
    tokio::task::LocalSet::new().run_until(run).await;
}
