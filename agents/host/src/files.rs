//! Files that ordinary users must not read.

use std::fs::{self, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use topcluster_machine::{FileError, OnFile};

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
        .and_then(|mut file| file.write_all(contents))
        .and_then(|()| fs::rename(&draft, path))
        .on("write", path)
}

pub(crate) fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
