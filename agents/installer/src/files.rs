//! File operations whose result does not depend on the umask.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::error::{StepError, naming};

pub(crate) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Directories that exist keep their modes.
pub(crate) fn make_directories(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|p| !p.as_os_str().is_empty() && !p.is_dir());
    for directory in missing.collect::<Vec<_>>().into_iter().rev() {
        match fs::create_dir(directory) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && directory.is_dir() => {}
            made => made.and_then(|()| set_mode(directory, 0o755)).map_err(naming(directory))?,
        }
    }
    Ok(())
}

/// Creates or replaces a file, which appears only once `fill` has succeeded.
pub(crate) fn replace(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let parent = path.parent().unwrap_or(path);
    make_directories(parent)?;
    let mut file = tempfile::NamedTempFile::new_in(parent)?;
    fill(file.as_file_mut())?;
    set_mode(file.path(), mode)?;
    file.persist(path).map(drop).map_err(|error| naming(path)(error.error))
}

pub(crate) fn write(path: &Path, mode: u32, bytes: &[u8]) -> io::Result<()> {
    replace(path, mode, |file| file.write_all(bytes))
}

/// Visits each directory before it reads it, and follows no link.
pub(crate) fn walk<E: From<io::Error>>(
    top: &Path,
    mut visit: impl FnMut(&Path, &Metadata) -> Result<(), E>,
) -> Result<(), E> {
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        let metadata = fs::symlink_metadata(&path).map_err(naming(&path))?;
        visit(&path, &metadata)?;
        if metadata.is_dir() {
            for entry in fs::read_dir(&path).map_err(naming(&path))? {
                pending.push(entry?.path());
            }
        }
    }
    Ok(())
}

/// Copies a file, or a directory's contents, keeping links and times. A file goes into `to` if
/// that is a directory or ends with a slash.
pub(crate) fn copy(from: &Path, to: &Path) -> Result<(), StepError> {
    let source = from.canonicalize().map_err(naming(from))?;
    let is_directory = to.is_dir() || to.as_os_str().as_encoded_bytes().ends_with(b"/");
    let name = from.file_name().filter(|_| is_directory && !source.is_dir());
    if source.is_dir() {
        make_directories(to)?;
        if to.canonicalize()?.starts_with(&source) {
            return Err(StepError::CopyIntoItself);
        }
    }
    walk(&source, |path, metadata| {
        let within = name.map_or(path.strip_prefix(&source).unwrap_or(path), Path::new);
        let target: std::path::PathBuf = to.components().chain(within.components()).collect();
        if metadata.is_dir() {
            make_directories(&target)?;
        } else if metadata.is_symlink() {
            remove(&target)?;
            symlink(fs::read_link(path)?, &target)?;
        } else if metadata.is_file() {
            replace(&target, metadata.permissions().mode() & 0o777, |file| {
                io::copy(&mut File::open(path).map_err(naming(path))?, file)?;
                file.set_modified(metadata.modified()?)
            })?;
        } else {
            return Err(StepError::SpecialFile(path.into()));
        }
        Ok(())
    })
}

/// Removes whatever is there, read-only directories included.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            walk(path, |path, found| if found.is_dir() { set_mode(path, 0o700) } else { Ok(()) })?;
            fs::remove_dir_all(path)
        }),
        _ => fs::remove_file(path),
    }
}

/// Makes a tree readable by all and writable by its owner alone. Returns its size in bytes.
pub(crate) fn publish(top: &Path) -> io::Result<u64> {
    let mut bytes = 0;
    walk(top, |path, metadata| {
        bytes += metadata.len();
        let old = metadata.permissions().mode() & 0o7777;
        let can_enter = metadata.is_dir() || old & 0o100 != 0;
        let new = (old | if can_enter { 0o555 } else { 0o444 }) & 0o755;
        if metadata.is_symlink() || new == old { Ok(()) } else { set_mode(path, new) }
    })?;
    Ok(bytes)
}
