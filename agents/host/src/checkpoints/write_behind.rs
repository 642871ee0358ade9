//! Writes a new file once from its start, past the page cache and behind whoever gives its bytes.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::direct::{aligned, skip_cache};

const BLOCK_BYTES: usize = 4 << 20;
/// A file server has the next block to work on while its answer to one is on the way.
const BLOCKS_IN_FLIGHT: usize = 3;

pub(super) struct WriteBehind {
    file: Arc<File>,
    block: Vec<u8>,
    in_flight: VecDeque<JoinHandle<io::Result<Vec<u8>>>>,
    length: u64,
}

fn contents(block: &mut Vec<u8>) -> &mut [u8] {
    let range = aligned(block, BLOCK_BYTES);
    &mut block[range]
}

fn await_block(write: JoinHandle<io::Result<Vec<u8>>>) -> io::Result<Vec<u8>> {
    write.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl WriteBehind {
    pub(super) fn new(file: File) -> Self {
        skip_cache(&file);
        Self { file: Arc::new(file), block: Vec::new(), in_flight: VecDeque::new(), length: 0 }
    }

    /// Returns the file's length once all of it is on the storage.
    pub(super) fn finish(mut self) -> io::Result<u64> {
        self.in_flight.drain(..).try_for_each(|write| await_block(write).map(drop))?;
        // Only the cache takes a write of any length.
        fcntl(&self.file, FcntlArg::F_SETFL(OFlag::empty()))?;
        let filled = self.filled();
        let rest = &contents(&mut self.block)[..filled];
        self.file.write_all_at(rest, self.length - filled as u64)?;
        self.file.sync_all().and(Ok(self.length))
    }

    fn filled(&self) -> usize {
        (self.length % BLOCK_BYTES as u64) as usize
    }

    pub(super) fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let filled = self.filled();
            let count = (&mut contents(&mut self.block)[filled..]).write(bytes)?;
            (bytes, self.length) = (&bytes[count..], self.length + count as u64);
            if self.filled() == 0 {
                self.send_block()?;
            }
        }
        Ok(())
    }

    fn send_block(&mut self) -> io::Result<()> {
        let (file, mut block) = (self.file.clone(), std::mem::take(&mut self.block));
        let offset = self.length - BLOCK_BYTES as u64;
        let write = move || file.write_all_at(contents(&mut block), offset).and(Ok(block));
        self.in_flight.push_back(thread::Builder::new().spawn(write)?);
        if self.in_flight.len() > BLOCKS_IN_FLIGHT
            && let Some(oldest) = self.in_flight.pop_front()
        {
            self.block = await_block(oldest)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(file: File, bytes: &[u8]) -> io::Result<u64> {
        let mut file = WriteBehind::new(file);
        bytes.chunks(300_007).try_for_each(|piece| file.append(piece))?;
        file.finish()
    }

    #[test]
    fn the_file_has_the_bytes_wherever_they_end_in_a_block() {
        let longest = (BLOCKS_IN_FLIGHT + 2) * BLOCK_BYTES + 1;
        let bytes = Vec::from_iter(0..251).repeat(longest / 250);
        for length in [0, 1, BLOCK_BYTES - 1, BLOCK_BYTES, longest] {
            let file = tempfile::NamedTempFile::new().unwrap();
            assert_eq!(write(file.reopen().unwrap(), &bytes[..length]).unwrap(), length as u64);
            assert!(std::fs::read(&file).unwrap() == bytes[..length], "{length}");
        }
    }

    #[test]
    fn a_full_disk_is_reported_whichever_block_meets_it() {
        for length in [1, BLOCK_BYTES, (BLOCKS_IN_FLIGHT + 2) * BLOCK_BYTES] {
            let full = File::options().write(true).open("/dev/full").unwrap();
            let error = write(full, &vec![0; length]).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::StorageFull, "{length}");
        }
    }
}
