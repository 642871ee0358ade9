//! A lock whose file lasts only as long as it is held.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::files;

/// The kernel releases it when the file is closed or the process dies.
pub(crate) struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    pub(crate) fn take(path: &Path) -> io::Result<Self> {
        files::make_directories(path.parent().unwrap_or(path))?;
        loop {
            let file = File::create(path)?;
            // Anyone who can open the file can take the lock, so only its owner may.
            file.set_permissions(fs::Permissions::from_mode(0o600))?;
            file.lock()?;
            // Whoever held it before has removed the file, and a third may have made another.
            let held = file.metadata()?.ino();
            if path.metadata().is_ok_and(|named| named.ino() == held) {
                return Ok(Self { path: path.into(), _file: file });
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn one_thread_at_a_time_has_the_lock_and_no_file_is_left() {
        let (directory, is_held) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
        let path = directory.path().join("lock");
        let contend = || {
            for _ in 0..100 {
                let _lock = Lock::take(&path).unwrap();
                assert!(!is_held.swap(true, Ordering::SeqCst));
                std::thread::yield_now();
                is_held.store(false, Ordering::SeqCst);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(contend))));
        assert!(!path.exists());
    }
}
