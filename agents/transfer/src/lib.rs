//! Streams files and directories to and from disks and HTTP servers, with the caller's own rights.
//! Everything here blocks, and holds no more than a buffer in memory.

mod disk;
mod file_stream;
mod http;

use std::io::{self, ErrorKind};
use std::path::Path;

pub use disk::inside;
pub use file_stream::FileStream;
use topcluster_model::staging::{Creation, Remote};

pub fn get(remote: &Remote) -> io::Result<FileStream<'static>> {
    match remote {
        Remote::File(path) => FileStream::of(Path::new(path)),
        Remote::Http { url, login } => http::get(url, login.as_deref()),
    }
}

/// Returns once the target has all of it, durably as far as can be known.
pub fn put(stream: FileStream, remote: &Remote, creation: Creation) -> io::Result<()> {
    match remote {
        Remote::File(path) => stream.write_to(Path::new(path), creation, true),
        Remote::Http { url, login } => http::put(stream, url, login.as_deref(), creation),
    }
}

/// Whether the same transfer might succeed a little later.
pub fn is_transient(error: &io::Error) -> bool {
    use ErrorKind::*;
    !matches!(
        error.kind(),
        AlreadyExists
            | InvalidData
            | InvalidFilename
            | InvalidInput
            | IsADirectory
            | NotADirectory
            | NotFound
            | PermissionDenied
            | QuotaExceeded
            | ReadOnlyFilesystem
            | StorageFull
    )
}
