//! Requests that no kernel would send.

use std::fs;
use std::os::unix::fs::symlink;

use nix::errno::Errno;

use crate::share::operations::{Answer, Server};
use crate::share::wire::{Fields, MESSAGE_BYTES, opcode, read_message};

fn ask(server: &Server, opcode: u32, node: u64, body: &[u8]) -> Vec<u8> {
    let header = [u64::from(opcode) << 32, 1, node, 0, 0].map(u64::to_le_bytes);
    let Answer::Now(reply) = server.answer(&[header.as_flattened(), body].concat()) else {
        panic!()
    };
    reply
}

fn look_up(server: &Server, parent: u64, name: &str) -> nix::Result<u64> {
    let reply = ask(server, opcode::LOOKUP, parent, format!("{name}\0").as_bytes());
    let mut fields = Fields(&reply);
    match fields.u32s()? {
        [_, 0] => Ok(fields.u64s::<2>()?[1]),
        [_, error] => Err(Errno::from_raw(-error.cast_signed())),
    }
}

#[test]
fn no_name_or_link_leads_out_of_the_directory() {
    let top = tempfile::tempdir().unwrap();
    let shared = top.path().join("shared");
    fs::create_dir_all(shared.join("inner")).unwrap();
    fs::write(top.path().join("outside"), "").unwrap();
    symlink(top.path(), shared.join("link")).unwrap();
    let server = Server::new(shared.clone());
    for name in ["..", "../outside", "link/outside", ""] {
        assert_eq!(look_up(&server, 1, name), Err(Errno::EINVAL), "{name}");
    }
    let link = look_up(&server, 1, "link").unwrap();
    assert_eq!(look_up(&server, link, "outside"), Err(Errno::ENOTDIR));

    let inner = look_up(&server, 1, "inner").unwrap();
    fs::remove_dir(shared.join("inner")).unwrap();
    fs::rename(shared.join("link"), shared.join("inner")).unwrap();
    assert_eq!(look_up(&server, inner, "outside"), Err(Errno::ESTALE));
}

#[test]
fn a_request_that_is_cut_short_or_names_nothing_gets_an_error() {
    let shared = tempfile::tempdir().unwrap();
    let server = Server::new(shared.path().into());
    let answered = (1..60)
        .filter(|it| ![opcode::FORGET, opcode::BATCH_FORGET, opcode::INTERRUPT].contains(it));
    for opcode in answered.filter(|it| ![opcode::RELEASE, opcode::RELEASEDIR].contains(it)) {
        for length in 0..100 {
            let reply = ask(&server, opcode, 77, &vec![0xff; length]);
            assert_ne!(Fields(&reply).u32s::<2>().unwrap()[1], 0, "{opcode} of {length} bytes");
        }
    }
}

#[test]
fn a_message_of_an_impossible_length_is_not_read() {
    for length in [0, 3, u32::MAX] {
        let error =
            read_message(&mut &length.to_le_bytes()[..], &mut vec![0; MESSAGE_BYTES], |_| {}).err();
        assert_eq!(error.unwrap().kind(), std::io::ErrorKind::InvalidData);
    }
}
