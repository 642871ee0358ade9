//! Streams files and directories to and from disks and HTTP servers, with the caller's own rights.
//! Everything here blocks, and holds no more than a buffer in memory.

mod disk;
mod http;
mod parcel;

use std::io::{self, ErrorKind};
use std::path::Path;

pub use disk::inside;
pub use parcel::Parcel;
use topcluster_model::staging::{Creation, Remote};

pub fn get(remote: &Remote) -> io::Result<Parcel<'static>> {
    match remote {
        Remote::File(path) => Parcel::of(Path::new(path)),
        Remote::Http { url, login } => http::get(url, login.as_deref()),
    }
}

/// Returns once the target has all of it, durably as far as can be known.
pub fn put(parcel: Parcel, remote: &Remote, creation: Creation) -> io::Result<()> {
    match remote {
        Remote::File(path) => disk::unpack(parcel, Path::new(path), creation, true),
        Remote::Http { url, login } => http::put(parcel, url, login.as_deref(), creation),
    }
}

/// Whether the same transfer might succeed a little later.
pub fn may_pass(error: &io::Error) -> bool {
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
