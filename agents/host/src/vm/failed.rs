//! What is kept of VMs that failed, for an admin to look at: `failed/ID.KIND`.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use topcluster_machine::{FileError, OnFile};
use topcluster_model::VmId;

use crate::files;

pub(crate) const CONSOLE: &str = "log";
/// libvirt's log, with what QEMU printed.
pub(crate) const DOMAIN_LOG: &str = "qemu";
pub(crate) const DISK: &str = "qcow2";
pub(crate) const MOST_LOGS: usize = 100;
pub(crate) const KEPT_FOR_DAYS: u64 = 7;

pub(crate) struct Failed {
    directory: PathBuf,
    most_disks: usize,
}

impl Failed {
    pub(crate) fn new(state_dir: &Path, most_disks: usize) -> Self {
        Self { directory: state_dir.join("failed"), most_disks }
    }

    fn most(&self, kind: &str) -> usize {
        if kind == DISK { self.most_disks } else { MOST_LOGS }
    }

    pub(crate) fn files(&self, kind: &str) -> impl Iterator<Item = PathBuf> {
        files::entries(&self.directory)
            .filter(move |it| it.extension().is_some_and(|it| it == kind))
    }

    /// Moves a file here, in the place of the oldest of its kind if there are too many.
    pub(super) fn keep(&self, file: &Path, vm: VmId, kind: &str) -> Result<(), FileError> {
        let Some(others) = self.most(kind).checked_sub(1) else { return Ok(()) };
        files::make_passable_dir(&self.directory)?;
        self.leave(kind, others);
        let kept = self.directory.join(format!("{vm}.{kind}"));
        // Its age counts from the failure, and a guest may have been silent for weeks.
        let touch = |()| fs::File::open(&kept)?.set_modified(std::time::SystemTime::now());
        match fs::rename(file, &kept).and_then(touch) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).on("keep", file),
            _ => Ok(()),
        }
    }

    /// Removes what is too old, or more than the host now keeps.
    pub(super) fn trim(&self) {
        [CONSOLE, DOMAIN_LOG, DISK].into_iter().for_each(|kind| self.leave(kind, self.most(kind)));
    }

    fn leave(&self, kind: &str, most: usize) {
        let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
        let mut all = Vec::from_iter(self.files(kind).map(|path| (age(&path), path)));
        all.sort();
        for (rank, (age, path)) in all.into_iter().enumerate() {
            if rank >= most || age > Some(Duration::from_secs(KEPT_FOR_DAYS * 24 * 3600)) {
                // Another VM's task may be removing it too.
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn only_the_latest_of_each_kind_are_kept_and_they_expire_without_another_failure() {
        let directory = tempfile::tempdir().unwrap();
        let (file, failed) = (directory.path().join("file"), Failed::new(directory.path(), 1));
        for (vm, kind) in (0..5).flat_map(|vm| [(vm, CONSOLE), (vm, DISK)]) {
            fs::File::create(&file).unwrap().set_modified(UNIX_EPOCH).unwrap();
            failed.keep(&file, VmId(vm), kind).unwrap();
        }
        assert_eq!(Vec::from_iter(failed.files(DISK)), [failed.directory.join("4.qcow2")]);
        fs::File::open(failed.directory.join("2.log")).unwrap().set_modified(UNIX_EPOCH).unwrap();
        Failed::new(directory.path(), 0).trim();
        assert_eq!([CONSOLE, DISK].map(|kind| failed.files(kind).count()), [4, 0]);
    }
}
