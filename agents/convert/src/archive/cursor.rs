//! A position in an archive's plain bytes. If the archive is compressed, going back means reading
//! it again from the start, which takes time but no space.

use std::fs::File;
use std::io::{self, Read};
use std::rc::Rc;

use crate::compression::decompress;
use crate::error::Cause;
use crate::files::ReadAt;
use crate::tar::{Source, Stream};

pub(super) struct Cursor {
    file: Rc<File>,
    file_size: u64,
    decoder: Option<Box<dyn Read>>,
    position: u64,
}

impl Cursor {
    pub(super) fn new(file: Rc<File>) -> Result<Self, Cause> {
        let file_size = file.metadata().map_err(Cause::File)?.len();
        if file_size == 0 {
            return Err(Cause::Empty);
        }
        let (plain, is_compressed) = decompress(ReadAt { file: file.clone(), offset: 0 })?;
        Ok(Self { file, file_size, decoder: is_compressed.then_some(plain), position: 0 })
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn is_compressed(&self) -> bool {
        self.decoder.is_some()
    }

    pub(super) fn seek(&mut self, position: u64) -> Result<(), Cause> {
        if position < self.position {
            *self = Self::new(self.file.clone())?;
        }
        self.skip(position - self.position)?;
        if self.position == position { Ok(()) } else { Err(Cause::Truncated) }
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &mut self.decoder {
            Some(decoder) => decoder.read(buffer)?,
            None => ReadAt { file: self.file.clone(), offset: self.position }.read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Source for Cursor {
    fn skip(&mut self, length: u64) -> io::Result<u64> {
        let count = match &mut self.decoder {
            Some(decoder) => Stream(decoder).skip(length)?,
            None => length.min(self.file_size.saturating_sub(self.position)),
        };
        self.position += count;
        Ok(count)
    }
}
