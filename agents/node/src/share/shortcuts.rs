//! The requests that the guest answers by itself, to save a round trip.
//!
//! A request that is alone on the line may be answered with more than it asked for: a small file's
//! contents, or a directory's next entries. Any other request to the host could outdate those, so
//! it ends their use.

use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::wire::{Fields, Header, Reply, batch_forget, hint, mark, opcode, status};

/// Small beside the second for which the kernel then believes what it was told.
const ADVANCE_TIME: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Shortcuts {
    unanswered: Vec<u64>,
    /// The handle that the last request named, if no other request has overlapped it.
    alone: Option<u64>,
    advance: Option<Advance>,
    /// A directory whose reader does other things in between.
    wasted_on: u64,
    /// The open handles by which locks have been asked for. Any close may have to give one up.
    locking: Vec<u64>,
    /// The marks on older handles were made for another host.
    has_moved: bool,
    unused_nodes: Vec<u64>,
}

struct Advance {
    handle: u64,
    came: Instant,
    bytes: Vec<u8>,
    /// Absent for a file.
    listing: Option<Listing>,
}

struct Listing {
    offset: u64,
    used_bytes: usize,
    is_complete: bool,
}

pub(super) enum Way {
    Answer(Vec<u8>),
    /// The host gets it with these hints.
    Send(u8),
    /// The host need not hear of it at once, and will not reply. It may have an answer from here.
    Mention(Option<Vec<u8>>),
}

impl Shortcuts {
    pub(super) fn way_of(&mut self, header: &Header, mut fields: Fields) -> Way {
        let handle = fields.u64s().map_or(0, |[handle]| handle);
        let is_quiet =
            handle & mark::CLOSES_QUIETLY != 0 && self.locking.is_empty() && !self.has_moved;
        let answer = |outcome| Reply::to(header.unique, outcome);
        match header.opcode {
            // Programs ask of every file whether it is a terminal.
            opcode::IOCTL => return Way::Answer(answer(Err(Errno::ENOTTY))),
            opcode::FORGET | opcode::BATCH_FORGET => return Way::Mention(None),
            opcode::INTERRUPT => return Way::Send(0),
            opcode::FLUSH if is_quiet => return Way::Answer(answer(Ok(Reply::new()))),
            opcode::RELEASE | opcode::RELEASEDIR if is_quiet => {
                return Way::Mention(Some(answer(Ok(Reply::new()))));
            }
            opcode::RELEASE | opcode::RELEASEDIR => self.locking.retain(|it| *it != handle),
            opcode::GETLK | opcode::SETLK | opcode::SETLKW if !self.locking.contains(&handle) => {
                self.locking.push(handle);
            }
            opcode::READ | opcode::READDIRPLUS => {
                let advance = self.advance.as_mut().filter(|it| it.handle == handle);
                if let Some(reply) = advance.and_then(|advance| advance.take(fields)) {
                    return Way::Answer(answer(Ok(reply)));
                }
            }
            _ => {}
        }
        self.drop_advance();
        let is_wasted = header.opcode == opcode::READDIRPLUS && handle == self.wasted_on;
        self.alone = (self.unanswered.is_empty() && !is_wasted).then_some(handle);
        self.unanswered.push(header.unique);
        Way::Send(hint::TAKES_STORES | self.alone.map_or(0, |_| hint::ALONE))
    }

    /// Must be told before the kernel is, since that may ask again at once.
    pub(super) fn answered(&mut self, unique: u64) {
        self.unanswered.retain(|other| *other != unique);
    }

    pub(super) fn is_unanswered(&self, unique: u64) -> bool {
        self.unanswered.contains(&unique)
    }

    /// Takes what the server has sent ahead of a reply.
    pub(super) fn receive(&mut self, kind: i32, mut fields: Fields) -> nix::Result<()> {
        let (handle, listing) = match kind {
            status::CONTENTS => (fields.u64s::<1>()?[0], None),
            _ => {
                let [offset, is_complete] = fields.u64s()?;
                let listing = Listing { offset, used_bytes: 0, is_complete: is_complete != 0 };
                (self.alone.unwrap_or(0), Some(listing))
            }
        };
        self.drop_advance();
        self.advance =
            Some(Advance { handle, came: Instant::now(), bytes: fields.0.into(), listing });
        if self.alone.is_none() {
            self.drop_advance();
        }
        Ok(())
    }

    /// The server counts every entry that it sends as looked up. This request takes back those
    /// that the kernel never got.
    pub(super) fn take_forgets(&mut self) -> Option<Vec<u8>> {
        let nodes = std::mem::take(&mut self.unused_nodes);
        (!nodes.is_empty()).then(|| batch_forget(&nodes))
    }

    /// Time may pass unseen while the line is frozen.
    pub(super) fn thaw(&mut self, has_moved: bool) {
        self.drop_advance();
        self.has_moved |= has_moved;
    }

    fn drop_advance(&mut self) {
        if let Some(Advance { handle, bytes, listing: Some(listing), .. }) = self.advance.take()
            && listing.used_bytes < bytes.len()
        {
            let unused = Fields(&bytes[listing.used_bytes..]).listed();
            self.unused_nodes.extend(unused.map(|entry| entry.node).filter(|node| *node != 0));
            self.wasted_on = handle;
        }
    }
}

impl Advance {
    fn take(&mut self, mut fields: Fields) -> Option<Reply> {
        let (offset, size) = fields.extent().ok().filter(|_| self.came.elapsed() < ADVANCE_TIME)?;
        let Some(listing) = &mut self.listing else {
            let rest = self.bytes.get(usize::try_from(offset).ok()?..)?;
            return Some(Reply::new().data(&rest[..size.min(rest.len())]));
        };
        let rest = self.bytes.get(listing.used_bytes..).filter(|_| offset == listing.offset)?;
        let Some(last) = Fields(rest).listed().take_while(|entry| entry.end <= size).last() else {
            return (rest.is_empty() && listing.is_complete).then(Reply::new);
        };
        (listing.offset, listing.used_bytes) = (last.next_offset, listing.used_bytes + last.end);
        Some(Reply::new().data(&rest[..last.end]))
    }
}
