//! Files that ordinary users must not read, and errors that name the file.

use std::fs::{self, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {}: {cause}", path.display())]
pub(crate) struct FileError {
    verb: &'static str,
    path: PathBuf,
    cause: io::Error,
}

pub(crate) trait OnFile<T> {
    fn on(self, verb: &'static str, path: &Path) -> Result<T, FileError>;
}

impl<T> OnFile<T> for io::Result<T> {
    fn on(self, verb: &'static str, path: &Path) -> Result<T, FileError> {
        self.map_err(|cause| FileError { verb, path: path.into(), cause })
    }
}

/// QEMU's user must reach the files that libvirt hands to it, whatever our umask.
pub(crate) fn make_passable_dir(path: &Path) -> Result<(), FileError> {
    fs::create_dir_all(path)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o711)))
        .on("create", path)
}

pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

/// Readers see the old contents or the new. Nothing is synced.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> Result<(), FileError> {
    let draft = path.with_extension("new");
    private_file()
        .truncate(true)
        .open(&draft)
        .and_then(|mut file| io::Write::write_all(&mut file, contents))
        .and_then(|()| fs::rename(&draft, path))
        .on("write", path)
}

/// The paths in a directory; none if it cannot be read.
pub(crate) fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
