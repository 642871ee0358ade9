//! Reads the files that a user names, whatever they turn out to be.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::rc::Rc;

use nix::fcntl::OFlag;

use crate::error::Cause;

const LONGEST_SETTINGS: u64 = 4 << 20;

/// Opens a regular file. A FIFO is refused without waiting for its writer.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    match file.metadata()? {
        found if found.is_file() => Ok(file),
        found if found.is_dir() => Err(ErrorKind::IsADirectory.into()),
        _ => Err(io::Error::other("it is a pipe or a device, not a regular file")),
    }
}

/// The text of a file of settings, or nothing if it cannot be read.
pub(crate) fn settings(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    open(path).ok()?.take(LONGEST_SETTINGS).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

/// Reads a file from an offset on, apart from its other readers.
pub(crate) struct ReadAt {
    pub(crate) file: Rc<File>,
    pub(crate) offset: u64,
}

impl Read for ReadAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = loop {
            match self.file.read_at(buffer, self.offset) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => break outcome.map_err(Cause::File)?,
            }
        };
        self.offset += count as u64;
        Ok(count)
    }
}
