//! Direct I/O. The page cache would cost more than the cipher, and push out other jobs' pages.

use std::fs::File;
use std::ops::Range;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

const ALIGNMENT: usize = 4096;

/// Not every file system can, and the file then works as before.
pub(super) fn skip_cache(file: &File) {
    let _ = fcntl(file, FcntlArg::F_SETFL(OFlag::O_DIRECT));
}

/// Makes room in `block` for `length` bytes that direct I/O takes, and returns where they are.
pub(super) fn aligned(block: &mut Vec<u8>, length: usize) -> Range<usize> {
    block.resize(length + ALIGNMENT, 0);
    let start = block.as_ptr().align_offset(ALIGNMENT);
    start..start + length
}
