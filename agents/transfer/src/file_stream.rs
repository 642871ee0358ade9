//! A file or a directory on its way, as one stream.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, PipeReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread::{self, JoinHandle};

use topcluster_model::staging::FileKind;

pub(crate) const BUFFER_BYTES: usize = 256 << 10;

/// Reading fails if the contents are longer or shorter than `length`.
pub struct FileStream<'a> {
    pub kind: FileKind,
    pub length: Option<u64>,
    contents: Box<dyn Read + 'a>,
    position: u64,
}

impl<'a> FileStream<'a> {
    pub fn new(kind: FileKind, length: Option<u64>, contents: impl Read + 'a) -> Self {
        Self { kind, length, contents: Box::new(contents), position: 0 }
    }

    /// Symbolic links within a directory travel as links.
    pub fn of(path: &Path) -> io::Result<Self> {
        let found = fs::metadata(path)?;
        if found.is_dir() {
            return Ok(Self::new(FileKind::Directory, None, Archiving::start(path)?));
        }
        if !found.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is no file or directory"));
        }
        let is_executable = found.permissions().mode() & 0o100 != 0;
        let kind = if is_executable { FileKind::Executable } else { FileKind::File };
        // The files of /proc claim to be empty.
        let length = Some(found.len()).filter(|length| *length > 0);
        Ok(Self::new(kind, length, File::open(path)?))
    }
}

impl Read for FileStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.contents.read(buffer)?;
        self.position += count as u64;
        let has_ended = count == 0 && !buffer.is_empty();
        match self.length {
            Some(length) if self.position > length || (has_ended && self.position < length) => {
                let message = format!("it does not have the {length} bytes that it had");
                Err(io::Error::new(ErrorKind::UnexpectedEof, message))
            }
            _ => Ok(count),
        }
    }
}

/// A tar archive that a thread writes as it is read.
struct Archiving {
    pipe: PipeReader,
    writer: Option<JoinHandle<io::Result<()>>>,
}

impl Archiving {
    fn start(directory: &Path) -> io::Result<Self> {
        let (pipe, into) = io::pipe()?;
        let directory = directory.to_owned();
        let writer = thread::Builder::new().spawn(move || {
            let mut archive = tar::Builder::new(BufWriter::with_capacity(BUFFER_BYTES, into));
            archive.follow_symlinks(false);
            archive.append_dir_all(".", directory)?;
            archive.into_inner()?.flush()
        })?;
        Ok(Self { pipe, writer: Some(writer) })
    }
}

impl Read for Archiving {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.pipe.read(buffer)?;
        if let Some(writer) = self.writer.take_if(|_| count == 0 && !buffer.is_empty()) {
            writer.join().map_err(|_| ErrorKind::UnexpectedEof)??;
        }
        Ok(count)
    }
}
