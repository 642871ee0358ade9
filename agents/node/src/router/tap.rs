//! The device that carries the guest's frames.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetFrame, EthernetProtocol, IpProtocol,
    Ipv4Packet, Ipv4Repr,
};
use tokio::io::unix::AsyncFd;
use topcluster_protocol::router::ROUTER_MAC;

/// `virtio_net_hdr`. It lets a frame leave its checksum and its segments to whoever needs them.
const OFFLOAD_BYTES: usize = 10;
const HEADERS: usize = OFFLOAD_BYTES + 14;
pub(super) const LONGEST_FRAME: usize = HEADERS + u16::MAX as usize;

pub(super) struct Tap {
    device: AsyncFd<OwnedFd>,
    pub(super) guest: Ipv4Addr,
    guest_mac: EthernetAddress,
}

impl Tap {
    /// `device` must not block.
    pub(super) fn new(device: OwnedFd, guest: Ipv4Addr, mac: [u8; 6]) -> io::Result<Self> {
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
        let device = unsafe { AsyncFd::register(device) }?;
        Ok(Self { device, guest, guest_mac: EthernetAddress(mac) })
    }

    /// Returns the length of the next frame. Safe to cancel.
    pub(super) async fn receive(&self, frame: &mut [u8]) -> io::Result<usize> {
        let read = |device: &OwnedFd| Ok(nix::unistd::read(device, frame)?);
        self.device.async_io(tokio::io::Interest::READABLE, read).await
    }

    /// Answers ARP, and returns the packet in any other frame if it bears the guest's own address.
    pub(super) fn packet_in<'a>(&self, frame: &'a [u8]) -> Option<Ipv4Packet<&'a [u8]>> {
        let ethernet = EthernetFrame::new_checked(frame.get(OFFLOAD_BYTES..)?).ok()?;
        match ethernet.ethertype() {
            _ if ethernet.src_addr() != self.guest_mac => None,
            EthernetProtocol::Arp => self.answer_arp(ethernet.payload()).and(None),
            EthernetProtocol::Ipv4 => Ipv4Packet::new_checked(ethernet.payload())
                .ok()
                .filter(|packet| packet.src_addr() == self.guest),
            _ => None,
        }
    }

    /// The router answers for every address, so a guest's neighbours need not know its MAC address.
    fn answer_arp(&self, request: &[u8]) -> Option<()> {
        let ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Request,
            source_protocol_addr: asker,
            target_protocol_addr: wanted,
            ..
        } = ArpRepr::parse(&ArpPacket::new_checked(request).ok()?).ok()?
        else {
            return None;
        };
        let reply = ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Reply,
            source_hardware_addr: EthernetAddress(ROUTER_MAC),
            source_protocol_addr: wanted,
            target_hardware_addr: self.guest_mac,
            target_protocol_addr: asker,
        };
        let emit = |room: &mut [u8]| reply.emit(&mut ArpPacket::new_unchecked(room));
        (wanted != self.guest).then(|| self.send(EthernetProtocol::Arp, reply.buffer_len(), emit))
    }

    /// `fill` writes a packet of `length` bytes.
    pub(super) fn send<T>(
        &self,
        kind: EthernetProtocol,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> T,
    ) -> T {
        let mut frame = vec![0; HEADERS + length];
        EthernetFrame::new_unchecked(&mut frame[OFFLOAD_BYTES..]).set_ethertype(kind);
        let result = fill(&mut frame[HEADERS..]);
        self.deliver(&mut frame);
        result
    }

    /// `fill` writes what follows the IP header.
    pub(super) fn send_from(
        &self,
        source: Ipv4Addr,
        next_header: IpProtocol,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let header = Ipv4Repr {
            src_addr: source,
            dst_addr: self.guest,
            next_header,
            payload_len,
            hop_limit: 64,
        };
        self.send(EthernetProtocol::Ipv4, header.buffer_len() + payload_len, |room| {
            header
                .emit(&mut Ipv4Packet::new_unchecked(&mut *room), &ChecksumCapabilities::default());
            fill(&mut room[header.buffer_len()..]);
        });
    }

    /// Addresses a frame to the guest, and sends it. As on a wire, it may be lost.
    pub(super) fn deliver(&self, frame: &mut [u8]) {
        let ethernet = frame.get_mut(OFFLOAD_BYTES..).map(EthernetFrame::new_checked);
        if let Some(Ok(mut ethernet)) = ethernet {
            ethernet.set_src_addr(EthernetAddress(ROUTER_MAC));
            ethernet.set_dst_addr(self.guest_mac);
            let _ = nix::unistd::write(&self.device, frame);
        }
    }
}
