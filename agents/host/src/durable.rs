//! Tells the directories whose files have reached the disk from those that a crash may have torn.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::files;

const MARK: &str = "synced";

/// Blocks.
pub(crate) fn sync(directory: &Path) -> io::Result<()> {
    let mut all = files::entries(directory).filter(|it| it.is_file()).chain([directory.into()]);
    all.try_for_each(|path| File::open(path)?.sync_all())
}

/// Call this after `sync`, if nothing has been written since.
pub(crate) fn mark(directory: &Path) -> io::Result<()> {
    File::create(directory.join(MARK)).map(drop)
}

pub(crate) fn is_marked(directory: &Path) -> bool {
    directory.join(MARK).exists()
}

/// Call this before any file changes. Blocks.
pub(crate) fn unmark(directory: &Path) -> io::Result<()> {
    match fs::remove_file(directory.join(MARK)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| File::open(directory)?.sync_all()),
    }
}
