//! Where images lie, and how a new revision replaces the old one in a single rename.
//!
//! ```text
//! IMAGES/NAME/manifest.toml    names the current revision
//! IMAGES/NAME/REVISION/        never changed. The master has it deleted once nothing rests on it
//! IMAGES/.build/               locks and unfinished work
//! ```

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use topcluster_protocol::guest::ImageManifest;
use topcluster_revisions::{FINGERPRINT, build_lock, record_digests};

use super::error::{Result, at};

pub(super) const DISK: &str = "disk.qcow2";

/// The sole right to build one image. Dropping it removes the unfinished work.
pub(super) struct BuildLock {
    image: PathBuf,
    work: PathBuf,
    _lock: File,
}

pub(super) struct Draft {
    pub revision: String,
    pub scratch: PathBuf,
    /// Becomes the revision's directory.
    pub files: PathBuf,
    /// Becomes the image's directory, if there is none yet.
    pub image: PathBuf,
}

/// The image's manifest, if its files are there and were made as `fingerprint` says.
pub(super) fn current(image: &Path, fingerprint: &str) -> Option<ImageManifest> {
    let text = fs::read_to_string(image.join(ImageManifest::FILE_NAME)).ok()?;
    let mut manifest: ImageManifest = toml::from_str(&text).ok()?;
    let made_as = fs::read_to_string(image.join(&manifest.revision).join(FINGERPRINT)).ok()?;
    let is_whole = manifest.files_mut().iter().all(|file| image.join(file).is_file());
    (made_as == fingerprint && is_whole).then_some(manifest)
}

impl BuildLock {
    pub(super) fn acquire(
        images: &Path,
        name: &str,
        progress: &mut dyn FnMut(&str),
    ) -> Result<Self> {
        let images = std::path::absolute(images).map_err(at(images))?;
        let builds = images.join(".build");
        if !images.exists() {
            make_open_dir(&images)?;
        }
        make_open_dir(&builds)?;
        let path = build_lock(&images, name);
        let lock = File::create(&path).map_err(at(&path))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                progress(&format!("waiting for another build of {name}"));
                lock.lock().map_err(at(&path))?;
            }
            Err(TryLockError::Error(error)) => return Err(at(&path)(error)),
        }
        let work = builds.join(format!("{name}.work"));
        Ok(Self { image: images.join(name), work, _lock: lock })
    }

    pub(super) fn draft(&self) -> Result<Draft> {
        if self.work.exists() {
            fs::remove_dir_all(&self.work).map_err(at(&self.work))?;
        }
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        let revision = now.to_string().replace(['-', ':', '.'], "");
        let image = self.work.join("image");
        let (scratch, files) = (self.work.join("scratch"), image.join(&revision));
        for directory in [&self.work, &scratch, &image, &files] {
            make_open_dir(directory)?;
        }
        Ok(Draft { revision, scratch, files, image })
    }

    /// The draft must have its manifest.
    pub(super) fn publish(&self, draft: &Draft, fingerprint: &str) -> Result<()> {
        let drafted = draft.image.join(ImageManifest::FILE_NAME);
        write_durably(&draft.files.join(FINGERPRINT), fingerprint)?;
        let rename = |from: &Path, to: &Path| fs::rename(from, to).map_err(at(to));
        if !self.image.exists() {
            return rename(&draft.image, &self.image);
        }
        rename(&draft.files, &self.image.join(&draft.revision))?;
        rename(&drafted, &self.image.join(ImageManifest::FILE_NAME))
    }
}

impl Draft {
    /// With its manifest, the draft can be booted where it lies. Its files must be finished.
    pub(super) fn write_manifest(&self, manifest: &ImageManifest) -> Result<()> {
        let files =
            Vec::from_iter(manifest.clone().files_mut().iter().map(|it| self.image.join(it)));
        record_digests(&self.files, &files).map_err(at(&self.files))?;
        let path = self.image.join(ImageManifest::FILE_NAME);
        write_durably(&path, &toml::to_string(manifest)?)
    }
}

impl Drop for BuildLock {
    fn drop(&mut self) {
        // The next build removes what this leaves, and reports if it cannot.
        let _ = fs::remove_dir_all(&self.work);
    }
}

/// Makes a directory that QEMU's user can pass through, whatever the builder's umask.
fn make_open_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path)
        .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o755)))
        .map_err(at(path))
}

/// Makes a finished file read-only and durable.
pub(super) fn seal(path: &Path) -> Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(0o444)).map_err(at(path))?;
    File::open(path).and_then(|file| file.sync_all()).map_err(at(path))
}

fn write_durably(path: &Path, text: &str) -> Result<()> {
    let mut file = File::create(path).map_err(at(path))?;
    file.set_permissions(fs::Permissions::from_mode(0o644)).map_err(at(path))?;
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).map_err(at(path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DebianRelease, Recipe, build};

    fn publish(images: &Path, contents: &str) -> ImageManifest {
        let lock = BuildLock::acquire(images, "one", &mut |_| ()).unwrap();
        let draft = lock.draft().unwrap();
        let mut manifest =
            build::manifest(&Recipe::debian(DebianRelease::Trixie), &draft.revision, None);
        for file in manifest.files_mut() {
            fs::write(draft.image.join(file), contents).unwrap();
        }
        draft.write_manifest(&manifest).unwrap();
        lock.publish(&draft, contents).unwrap();
        manifest
    }

    #[test]
    fn a_rebuild_leaves_the_old_disk_for_the_vms_on_it() {
        let images = tempfile::tempdir().unwrap();
        let image = images.path().join("one");
        let old = publish(images.path(), "old");
        std::thread::sleep(std::time::Duration::from_millis(2));
        let new = publish(images.path(), "new");
        assert_eq!(fs::read_to_string(image.join(old.disk)).unwrap(), "old");
        assert_eq!(current(&image, "new"), Some(new));
        assert_eq!(current(&image, "old"), None);
    }

    #[test]
    fn a_revision_has_digests_that_sha256sum_accepts() {
        let images = tempfile::tempdir().unwrap();
        let revision = images.path().join("one").join(publish(images.path(), "made").revision);
        let mut check = std::process::Command::new("sha256sum");
        let checked = check.args(["-c", "SHA256SUMS"]).current_dir(revision).output().unwrap();
        assert_eq!(checked.stdout, b"disk.qcow2: OK\nvmlinuz: OK\ninitrd: OK\n");
    }

    #[test]
    fn an_image_that_lost_a_file_is_not_current() {
        let images = tempfile::tempdir().unwrap();
        let image = images.path().join("one");
        fs::remove_file(image.join(publish(images.path(), "made").disk)).unwrap();
        assert_eq!(current(&image, "made"), None);
    }

    #[test]
    fn an_abandoned_build_leaves_no_image_and_no_work() {
        let images = tempfile::tempdir().unwrap();
        let draft = BuildLock::acquire(images.path(), "one", &mut |_| ()).unwrap().draft().unwrap();
        assert!(!draft.scratch.exists());
        assert!(!images.path().join("one").exists());
    }
}
