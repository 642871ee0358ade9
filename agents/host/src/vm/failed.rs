//! What is kept of VMs that failed, for an admin to look at.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use topcluster_machine::{FileError, OnFile};

use crate::files;

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

/// Moves a file to `kept`, and leaves at most `most` files with that extension in its directory.
pub(super) fn keep(file: &Path, kept: &Path, most: usize) -> Result<(), FileError> {
    let directory = kept.parent().unwrap_or(kept);
    files::make_passable_dir(directory)?;
    let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
    let alike = files::entries(directory).filter(|path| path.extension() == kept.extension());
    let mut earlier = Vec::from_iter(alike.map(|path| (age(&path), path)));
    earlier.sort();
    for (rank, (age, path)) in earlier.into_iter().enumerate() {
        if rank + 1 >= most || age > Some(KEPT_FOR) {
            // Another VM's task may be removing it too.
            let _ = fs::remove_file(path);
        }
    }
    match (most > 0).then(|| fs::rename(file, kept)) {
        Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error).on("keep", file),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_of_each_kind_are_kept() {
        let directory = tempfile::tempdir().unwrap();
        let (file, failed) = (directory.path().join("file"), directory.path().join("failed"));
        for vm in 0..5 {
            for (kind, most) in [("log", 3), ("qcow2", 1), ("none", 0)] {
                fs::write(&file, "").unwrap();
                keep(&file, &failed.join(format!("{vm}.{kind}")), most).unwrap();
            }
        }
        assert_eq!(files::entries(&failed).count(), 4);
        assert!(failed.join("4.log").exists() && failed.join("4.qcow2").exists());
    }
}
