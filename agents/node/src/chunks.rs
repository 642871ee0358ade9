//! Streams that travel as a series of calls.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use topcluster_protocol::node::CHUNK_BYTES;

pub(crate) fn next_piece(from: &mut impl Read) -> io::Result<Bytes> {
    let mut piece = Vec::with_capacity(CHUNK_BYTES);
    from.take(CHUNK_BYTES as u64).read_to_end(&mut piece)?;
    Ok(piece.into())
}

/// Reads the pieces that `next` gives for each offset, up to the first empty one.
pub(crate) fn pieces(next: impl FnMut(u64) -> io::Result<Bytes>) -> impl Read {
    Pieces { next, unread: Bytes::new(), offset: Some(0) }
}

struct Pieces<F> {
    next: F,
    unread: Bytes,
    offset: Option<u64>,
}

impl<F: FnMut(u64) -> io::Result<Bytes>> Read for Pieces<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(offset) = self.offset.filter(|_| self.unread.is_empty()) {
            self.unread = (self.next)(offset)?;
            self.offset = (!self.unread.is_empty()).then(|| offset + self.unread.len() as u64);
        }
        (&mut self.unread).reader().read(buffer)
    }
}
