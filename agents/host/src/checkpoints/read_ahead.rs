//! Reads a file once from its start, past the page cache and ahead of whoever takes its bytes.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};

use super::direct::{aligned, skip_cache};

const BLOCK_BYTES: usize = 2 << 20;
const BLOCKS: usize = 3;

pub(super) struct ReadAhead {
    block: Vec<u8>,
    unread: Range<usize>,
    filled: Receiver<io::Result<(Vec<u8>, Range<usize>)>>,
    emptied: Sender<Vec<u8>>,
}

impl ReadAhead {
    pub(super) fn new(mut file: File) -> Self {
        skip_cache(&file);
        let ((emptied, empty), (fill, filled)) = (channel::<Vec<u8>>(), channel());
        let length = file.metadata().map_or(0, |found| found.len());
        std::thread::spawn(move || {
            let (mut blocks, mut left) =
                (std::iter::repeat_n(Vec::new(), BLOCKS).chain(empty), length);
            while left > 0
                && let Some(mut block) = blocks.next()
            {
                let Range { start, end } = aligned(&mut block, BLOCK_BYTES);
                let count = file.read(&mut block[start..end]);
                left = match count {
                    Ok(count @ 1..) => left.saturating_sub(count as u64),
                    _ => 0,
                };
                let _ = fill.send(count.map(|count| (block, start..start + count)));
            }
        });
        Self { block: Vec::new(), unread: 0..0, filled, emptied }
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let _ = self.emptied.send(std::mem::take(&mut self.block));
            (self.block, self.unread) = self.filled.recv().unwrap_or(Ok(Default::default()))?;
        }
        let count = (&self.block[self.unread.clone()]).read(buffer)?;
        self.unread.start += count;
        Ok(count)
    }
}
