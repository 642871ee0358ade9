//! The disk being written: appended to in large writes, and never past its limit.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use nix::fcntl::{FallocateFlags, fallocate};

use crate::error::Cause;

pub(crate) const BLOCK: u64 = 4096;
const BUFFER: usize = 1 << 20;
/// EROFS numbers its blocks with 32 bits.
const LARGEST: u64 = u32::MAX as u64 * BLOCK;

pub(crate) struct Disk<'a> {
    file: &'a File,
    most_bytes: u64,
    /// Where the buffer's first byte belongs.
    start: u64,
    buffer: Vec<u8>,
    filled: usize,
}

impl<'a> Disk<'a> {
    pub(crate) fn new(file: &'a File, most_bytes: u64) -> Self {
        let most_bytes = most_bytes.min(LARGEST);
        Self { file, most_bytes, start: 0, buffer: vec![0; BUFFER], filled: 0 }
    }

    pub(crate) fn most_bytes(&self) -> u64 {
        self.most_bytes
    }

    pub(crate) fn length(&self) -> u64 {
        self.start + self.filled as u64
    }

    pub(crate) fn check_room(&self, bytes: u64) -> Result<(), Cause> {
        let fits = self.length().saturating_add(bytes) <= self.most_bytes;
        if fits { Ok(()) } else { Err(Cause::TooLarge(self.most_bytes)) }
    }

    pub(crate) fn append(&mut self, mut bytes: &[u8]) -> Result<(), Cause> {
        let length = bytes.len() as u64;
        self.copy(&mut bytes, length)
    }

    /// Appends exactly `length` bytes of `source`.
    pub(crate) fn copy(&mut self, source: &mut dyn Read, mut length: u64) -> Result<(), Cause> {
        self.check_room(length)?;
        while length > 0 {
            if self.filled == BUFFER {
                self.flush()?;
            }
            let part = length.min((BUFFER - self.filled) as u64);
            source.read_exact(&mut self.buffer[self.filled..][..part as usize])?;
            self.filled += part as usize;
            length -= part;
        }
        Ok(())
    }

    /// Appends zeros up to `offset`. A long run of them is left as a hole.
    pub(crate) fn skip_to(&mut self, offset: u64) -> Result<(), Cause> {
        let length = offset.saturating_sub(self.length());
        if length < BLOCK {
            return self.append(&[0; BLOCK as usize][..length as usize]);
        }
        self.check_room(length)?;
        self.flush()?;
        self.start = offset;
        Ok(())
    }

    /// Fills the current block, and returns the number of the next.
    pub(crate) fn next_block(&mut self) -> Result<u32, Cause> {
        self.skip_to(self.length().next_multiple_of(BLOCK))?;
        Ok((self.length() / BLOCK) as u32)
    }

    /// Gives back the space of a file that has been removed, where the host's file system can.
    pub(crate) fn discard(&mut self, block: u32, size: u64) -> Result<(), Cause> {
        let (offset, length) = (u64::from(block) * BLOCK, size.next_multiple_of(BLOCK));
        if offset + length > self.start {
            self.flush()?;
        }
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        fallocate(self.file, hole, offset as i64, length as i64).ok();
        Ok(())
    }

    pub(crate) fn overwrite(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Cause> {
        self.flush()?;
        self.file.write_all_at(bytes, offset).map_err(Cause::Disk)
    }

    pub(crate) fn finish(mut self) -> Result<(), Cause> {
        self.flush()?;
        self.file.set_len(self.start).map_err(Cause::Disk)
    }

    fn flush(&mut self) -> Result<(), Cause> {
        self.file.write_all_at(&self.buffer[..self.filled], self.start).map_err(Cause::Disk)?;
        (self.start, self.filled) = (self.length(), 0);
        Ok(())
    }
}
