//! Frames that no guest's kernel would send, judged by this machine's own BPF engine.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use nix::libc;

use super::*;

const GUEST: [u8; 4] = [10, 77, 1, 10];
const LICENCES: [u8; 4] = [10, 9, 0, 1];
const STRANGER: [u8; 4] = [10, 77, 2, 10];
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

fn peer(number: u16) -> [u8; 4] {
    (0x0a4e_0000 + u32::from(number)).to_be_bytes()
}

fn passes(frame: &[u8]) -> bool {
    passes_if(false, frame)
}

fn passes_if(is_open: bool, frame: &[u8]) -> bool {
    judge(is_open, true, frame)
}

/// On a socket, 0 drops a datagram and any other verdict keeps that many of its bytes.
fn judge(is_open: bool, may_be_root: bool, frame: &[u8]) -> bool {
    let peers = (0..600).map(|number| peer(number).into()).collect();
    let listed =
        ["10.9.0.1:27000-27009", "10.8.0.0/16"].map(|text| text.to_owned().try_into().unwrap());
    let reach = Reach { peers: &peers, destinations: &listed, is_open, may_be_root };
    let program = PacketFilter::new(GUEST.into(), &reach).program;
    let encode = |Instruction(code, yes, no, k): Instruction| libc::sock_filter {
        code: code.try_into().unwrap(),
        jt: yes.try_into().unwrap(),
        jf: no.try_into().unwrap(),
        k,
    };
    let mut code = Vec::from_iter(program.into_iter().map(encode));
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    let (sender, receiver) = UnixDatagram::pair().unwrap();
    // SAFETY: the kernel copies the program during the call.
    let status = unsafe {
        let (option, size) = ((&raw const program).cast(), size_of_val(&program) as u32);
        libc::setsockopt(
            receiver.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_ATTACH_FILTER,
            option,
            size,
        )
    };
    assert_eq!(status, 0, "{}", io::Error::last_os_error());
    receiver.set_nonblocking(true).unwrap();
    sender.send(frame).unwrap();
    receiver.recv(&mut [0; 8]).is_err()
}

fn ethernet(kind: [u8; 2]) -> Vec<u8> {
    [&[0xff; 6][..], &MAC_PREFIX.to_be_bytes(), &GUEST, &kind].concat()
}

fn tcp(to: [u8; 4], port: u16, flags: u8) -> Vec<u8> {
    let ip = [&[0x45, 0, 0, 40, 0, 0, 0x40, 0, 64, 6, 0, 0][..], &GUEST, &to].concat();
    let segment = [&[0x80, 0][..], &port.to_be_bytes(), &[0; 8], &[0x50, flags], &[0; 6]].concat();
    [ethernet([8, 0]), ip, segment].concat()
}

fn with(mut frame: Vec<u8>, offset: usize, byte: u8) -> Vec<u8> {
    frame[offset] = byte;
    frame
}

#[test]
fn a_guest_opens_connections_only_to_its_peers_and_listed_destinations() {
    for number in [0, 254, 255, 256, 599] {
        assert!(passes(&tcp(peer(number), 22, SYN)), "peer {number}");
    }
    for (to, port, is_open) in [
        (peer(600), 22, false),
        (STRANGER, 27000, false),
        (LICENCES, 26999, false),
        (LICENCES, 27000, true),
        (LICENCES, 27009, true),
        (LICENCES, 27010, false),
        ([10, 8, 255, 255], 22, true),
    ] {
        assert_eq!(passes(&tcp(to, port, SYN)), is_open, "{to:?} {port}");
        assert_eq!(passes(&with(tcp(to, port, ACK), 23, 17)), is_open, "UDP to {to:?} {port}");
        assert!(passes(&tcp(to, port, SYN | ACK)));
    }
}

#[test]
fn without_a_list_a_guest_connects_as_an_ordinary_user() {
    let open = |frame| passes_if(true, &with(frame, 0, 2));
    assert!(open(tcp(LICENCES, 22, SYN)) && open(with(tcp(LICENCES, 53, 0), 23, 17)));
    assert!(!open(with(tcp(LICENCES, 2049, SYN), 34, 3)), "from port 768");
    for address in [[169, 254, 1, 1], [224, 0, 0, 1], [0, 0, 0, 0]] {
        assert!(!open(tcp(address, 80, SYN)), "{address:?}");
    }
    assert!(!passes_if(true, &tcp(LICENCES, 22, SYN)), "a broadcast");
}

#[test]
fn a_guest_cannot_use_another_address() {
    let arp =
        [&ethernet([8, 6])[..], &[0, 1, 8, 0, 6, 4, 0, 2, 0x52, 0x54], &GUEST, &GUEST, &[0; 10]]
            .concat();
    for (frame, own) in [(arp, [6..12, 22..32]), (tcp(peer(1), 22, ACK), [6..12, 26..30])] {
        assert!(passes(&frame));
        for offset in own.into_iter().flatten() {
            assert!(!passes(&with(frame.clone(), offset, !frame[offset])), "byte {offset}");
        }
    }
}

#[test]
fn no_short_split_or_unusual_frame_hides_its_port_or_flags() {
    let closed = tcp(LICENCES, 22, SYN);
    for length in 1..closed.len() {
        assert!(!passes(&closed[..length]), "{length} bytes");
    }
    for frame in [tcp(LICENCES, 27000, SYN), tcp(STRANGER, 22, ACK)] {
        for (offset, byte) in [(12, 0x86), (14, 0x46), (20, 0x20), (21, 1), (23, 4)] {
            assert!(!passes(&with(frame.clone(), offset, byte)), "byte {offset}");
        }
    }
}

#[test]
fn a_users_root_has_no_privileged_port_even_towards_a_listed_destination() {
    let (files, passes) =
        (tcp([10, 8, 0, 1], 2049, SYN), |frame: &[u8]| judge(false, false, frame));
    let from_768 = with(files.clone(), 34, 3);
    assert!(judge(false, true, &from_768) && passes(&files) && passes(&with(files.clone(), 23, 1)));
    assert!(!passes(&from_768) && !passes(&with(from_768, 23, 17)));
    assert!(!passes(&with(files.clone(), 21, 1)), "a later fragment");
    assert!(!passes(&with(files, 23, 4)), "IP in IP");
}
