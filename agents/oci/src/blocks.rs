//! Writes an archive in large blocks, since on FUSE each write is a round trip.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::SaveError;

const BLOCK: usize = 1 << 20;

pub(crate) struct Blocks<'a> {
    file: &'a File,
    /// The name that errors give, which is not the temporary one.
    target: &'a Path,
    pending: Vec<u8>,
    length: u64,
}

impl<'a> Blocks<'a> {
    pub(crate) fn new(file: &'a File, target: &'a Path) -> Self {
        Self { file, target, pending: Vec::with_capacity(BLOCK), length: 0 }
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    pub(crate) fn write(&mut self, mut bytes: &[u8]) -> Result<(), SaveError> {
        self.length += bytes.len() as u64;
        while let Some((head, rest)) = bytes.split_at_checked(BLOCK - self.pending.len()) {
            self.pending.extend_from_slice(head);
            self.flush().map_err(|cause| self.failure(cause))?;
            bytes = rest;
        }
        self.pending.extend_from_slice(bytes);
        Ok(())
    }

    /// Puts `header` into the room that was left at `offset`, and makes the file durable.
    pub(crate) fn finish(mut self, offset: u64, header: &[u8]) -> Result<u64, SaveError> {
        self.flush()
            .and_then(|()| self.file.write_all_at(header, offset))
            .and_then(|()| self.file.sync_all())
            .map_err(|cause| self.failure(cause))?;
        Ok(self.length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.pending)?;
        self.pending.clear();
        Ok(())
    }

    fn failure(&self, cause: io::Error) -> SaveError {
        SaveError::Write { path: self.target.into(), cause }
    }
}
