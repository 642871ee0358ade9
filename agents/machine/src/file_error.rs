//! An I/O error that names the file, and what was being done to it.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {}: {cause}", path.display())]
pub struct FileError {
    verb: &'static str,
    path: PathBuf,
    cause: io::Error,
}

pub trait OnFile<T> {
    fn on(self, verb: &'static str, path: &Path) -> Result<T, FileError>;
}

impl<T, E: Into<io::Error>> OnFile<T> for Result<T, E> {
    fn on(self, verb: &'static str, path: &Path) -> Result<T, FileError> {
        self.map_err(|cause| FileError { verb, path: path.into(), cause: cause.into() })
    }
}
