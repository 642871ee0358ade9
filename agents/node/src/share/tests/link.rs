//! The guest's shortcuts joined to a server, with the test in the kernel's place.

use std::path::PathBuf;

use nix::errno::Errno;
use tempfile::TempDir;

use crate::share::operations::{Answer, Server};
use crate::share::shortcuts::{Shortcuts, Way};
use crate::share::wire::{Fields, HEADER_BYTES, OWN_UNIQUE, batch_forget, hint, opcode};

pub(super) const ROOT: u64 = 1;

pub(super) struct Link {
    top: TempDir,
    pub(super) server: Server,
    pub(super) shortcuts: Shortcuts,
    requests: u64,
    /// Whether the last request waited for the host.
    pub(super) has_travelled: bool,
    /// What the kernel was told ahead of the last reply, each with its status.
    pub(super) notices: Vec<(i32, Vec<u8>)>,
}

pub(super) fn bytes_of(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

impl Link {
    pub(super) fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let (server, shortcuts) = (Server::new(top.path().into()), Shortcuts::default());
        Self { top, server, shortcuts, requests: 0, has_travelled: false, notices: Vec::new() }
    }

    pub(super) fn at(&self, name: &str) -> PathBuf {
        self.top.path().join(name)
    }

    /// Makes a request, but does not yet carry it to the server.
    pub(super) fn begin(&mut self, opcode: u32, node: u64, body: &[u8]) -> (Vec<u8>, Way) {
        self.requests += 1;
        let header = bytes_of(&[u64::from(opcode) << 32, self.requests, node, 0, 0]);
        let (request, header) = ([&header, body].concat(), Fields(&header).header().unwrap());
        let way = self.shortcuts.way_of(&header, Fields(&request[HEADER_BYTES..]));
        self.shortcuts.take_forgets().map(|forgets| self.server.answer(&forgets));
        (request, way)
    }

    pub(super) fn finish(&mut self, (mut request, way): (Vec<u8>, Way)) -> nix::Result<Vec<u8>> {
        let mut carry = |hints| {
            hint::give(&mut request, hints);
            let Answer::Now(messages) = self.server.answer(&request) else { panic!("it waits") };
            messages
        };
        self.has_travelled = matches!(way, Way::Send(_));
        let messages = match way {
            Way::Answer(reply) => reply,
            Way::Send(hints) => carry(hints),
            Way::Mention(reply) => {
                assert!(carry(hint::NO_REPLY).is_empty());
                reply.unwrap()
            }
        };
        let mut messages = Fields(&messages);
        self.notices.clear();
        loop {
            let ([length, status], [unique]) = (messages.u32s()?, messages.u64s()?);
            let (body, status) = (messages.bytes(length as usize - 16)?, status.cast_signed());
            self.shortcuts.answered(unique);
            match unique {
                0 => self.notices.push((status, body.into())),
                OWN_UNIQUE => self.shortcuts.receive(status, Fields(body))?,
                _ if status == 0 => return Ok(body.into()),
                _ => return Err(Errno::from_raw(-status)),
            }
        }
    }

    pub(super) fn ask(&mut self, opcode: u32, node: u64, body: &[u8]) -> nix::Result<Vec<u8>> {
        let begun = self.begin(opcode, node, body);
        self.finish(begun)
    }

    pub(super) fn look_up(&mut self, name: &str) -> nix::Result<u64> {
        let entry = self.ask(opcode::LOOKUP, ROOT, format!("{name}\0").as_bytes())?;
        Ok(Fields(&entry).u64s::<1>()?[0])
    }

    pub(super) fn forget(&self, node: u64) {
        self.server.answer(&batch_forget(&[node]));
    }

    /// Returns the handle, and the flags that tell the kernel how to treat it.
    pub(super) fn open(&mut self, node: u64, flags: i32) -> [u64; 2] {
        let opened = self.ask(opcode::OPEN, node, &bytes_of(&[flags as u64]));
        Fields(&opened.unwrap()).u64s().unwrap()
    }

    /// Returns whether that waited for the host.
    pub(super) fn close(&mut self, node: u64, handle: u64) -> bool {
        self.ask(opcode::FLUSH, node, &bytes_of(&[handle, 0, 7])).unwrap();
        let has_travelled = self.has_travelled;
        self.ask(opcode::RELEASE, node, &bytes_of(&[handle, 0, 7])).unwrap();
        has_travelled || self.has_travelled
    }

    /// Asks for a page of a file or directory.
    pub(super) fn page(&mut self, opcode: u32, node: u64, handle: u64, offset: u64) -> Vec<u8> {
        self.ask(opcode, node, &bytes_of(&[handle, offset, 4096, 0, 0])).unwrap()
    }

    pub(super) fn write(&mut self, node: u64, handle: u64, offset: u64, data: &[u8]) {
        let extent = bytes_of(&[handle, offset, data.len() as u64, 0, 0]);
        self.ask(opcode::WRITE, node, &[&extent, data].concat()).unwrap();
    }
}
