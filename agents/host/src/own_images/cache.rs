//! The converted disks, as `OWNER/DIGEST`. Only root and QEMU can read them, and the master says
//! which are to go.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use tempfile::NamedTempFile;
use topcluster_machine::{FileError, OnFile};
use topcluster_model::ImageKey;

use crate::files;

/// No user's name begins with a dot.
const DRAFTS: &str = ".drafts";

#[derive(Clone)]
pub(crate) struct Cache(PathBuf);

impl Cache {
    pub(crate) fn at(directory: PathBuf) -> Self {
        Self(directory)
    }

    /// Removes what an earlier agent left unfinished.
    pub(super) fn prepare(&self) -> Result<(), FileError> {
        let drafts = self.0.join(DRAFTS);
        let _ = fs::remove_dir_all(&drafts);
        DirBuilder::new().recursive(true).mode(0o700).create(&drafts).on("create", &drafts)
    }

    /// Absent if the key could lead elsewhere. A digest comes from a process of the owner's.
    pub(crate) fn path(&self, ImageKey { owner, digest }: &ImageKey) -> Option<PathBuf> {
        let hex = digest.strip_prefix("sha256:").filter(|hex| hex.len() == 64)?;
        let is_name = !owner.is_empty() && !owner.starts_with('.') && !owner.contains('/');
        (is_name && hex.bytes().all(|it| it.is_ascii_hexdigit()))
            .then(|| self.0.join(&**owner).join(hex))
    }

    pub(super) fn size_mib(&self, key: &ImageKey) -> Option<u64> {
        Some(self.path(key)?.metadata().ok()?.blocks().div_ceil(2048))
    }

    pub(crate) fn open(&self, key: &ImageKey) -> io::Result<File> {
        File::open(self.path(key).ok_or(io::ErrorKind::InvalidFilename)?)
    }

    pub(super) fn list(&self) -> Vec<(ImageKey, u64)> {
        let disks = files::entries(&self.0).flat_map(|owner| files::entries(&owner));
        let entries = disks.filter_map(|disk| {
            let owner = disk.parent()?.file_name()?.to_str()?.into();
            let key = ImageKey {
                owner,
                digest: format!("sha256:{}", disk.file_name()?.display()).into(),
            };
            self.size_mib(&key).map(|size_mib| (key, size_mib))
        });
        entries.collect()
    }

    pub(super) fn draft(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.0.join(DRAFTS))
    }

    pub(super) fn add(&self, key: &ImageKey, draft: NamedTempFile) -> io::Result<()> {
        let path = self.path(key).ok_or(io::ErrorKind::InvalidFilename)?;
        fs::create_dir_all(path.with_file_name(""))?;
        Ok(draft.persist(path).map(drop)?)
    }

    /// A VM that rests on the disk has a link of its own to it.
    pub(super) fn remove(&self, key: &ImageKey) {
        // Freeing a large file takes long, and happens when its last descriptor is closed.
        let open = self.open(key);
        let _ = self.path(key).map(fs::remove_file);
        std::thread::spawn(move || drop(open));
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn key(owner: &str, digest: &str) -> ImageKey {
        ImageKey { owner: owner.into(), digest: format!("sha256:{digest}").into() }
    }

    #[test]
    fn a_disk_is_found_only_under_its_owner_and_only_once_it_is_whole() {
        let (directory, digest) = (tempfile::tempdir().unwrap(), "ab".repeat(32));
        let cache = Cache::at(directory.path().into());
        cache.prepare().unwrap();
        let (mut draft, _unfinished) = (cache.draft().unwrap(), cache.draft().unwrap());
        draft.write_all(b"disk").unwrap();
        cache.add(&key("alice", &digest), draft).unwrap();
        assert_eq!(cache.list(), [(key("alice", &digest), 1)]);
        assert_eq!(cache.size_mib(&key("bob", &digest)), None);
        assert_eq!(cache.path(&key("bob", &format!("../alice/{}", &digest[9..]))), None);
        cache.remove(&key("alice", &digest));
        assert_eq!(cache.list(), []);
    }
}
