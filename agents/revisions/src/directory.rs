//! The images directory, which builds and admins fill. Other machines may share it.
//!
//! ```text
//! NAME/manifest.toml    names the revision that was made last
//! NAME/REVISION/        never changes. If it has a `fingerprint`, a build has made it
//! .build/NAME.lock      held by whoever replaces the manifest
//! ```

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use topcluster_machine::{FileError, OnFile};
use topcluster_model::{BaseImage, Name};
use topcluster_protocol::guest::ImageManifest;
use topcluster_protocol::site_image::{ImagePlan, Revision};

use crate::local::{Local, entries, files_of};
use crate::manifest::{ManifestError, read_manifest, time_of_build};

pub const FINGERPRINT: &str = "fingerprint";

pub struct Directory<'a>(pub &'a Path);

#[derive(Default)]
pub struct Survey {
    /// What each image's manifest names.
    pub latest: Vec<Local>,
    /// The other revisions of the plan that lie here.
    pub others: Vec<Local>,
    /// What could be deleted, with when it was built.
    pub originals: Vec<(BaseImage, Duration)>,
    /// By the image's name.
    pub faults: Vec<(Name, ManifestError)>,
}

pub fn build_lock(images: &Path, name: &str) -> PathBuf {
    images.join(".build").join(format!("{name}.lock"))
}

impl Directory<'_> {
    /// A directory that does not exist has no images.
    pub fn survey(&self, plan: &ImagePlan) -> Survey {
        let (mut survey, images) = (Survey::default(), self.images());
        if let Err(error) = fs::read_dir(self.0)
            && error.kind() != ErrorKind::NotFound
        {
            let fault = Err::<(), _>(error).on("list", self.0).err();
            survey.faults.extend(fault.map(|fault| (Name::default(), fault.into())));
        }
        for (name, image) in &images {
            // Listing it first makes an NFS client see what has been added.
            let inside = entries(image);
            if inside.contains(&image.join(ImageManifest::FILE_NAME)) {
                match read_manifest(image) {
                    Ok(local) => survey.latest.push(local),
                    Err(fault) => survey.faults.push((name.clone(), fault)),
                }
            }
            let built = inside.iter().filter(|path| is_built(path));
            survey.originals.extend(built.filter_map(|path| {
                let build = path.file_name()?.to_str()?;
                Some((BaseImage::new(name, build), time_of_build(build)?))
            }));
        }
        let is_other = |it: &&Arc<Revision>| !survey.latest.iter().any(|l| l.revision.is(&it.id()));
        survey.others = plan.revisions().filter(is_other).filter_map(|it| self.find(it)).collect();
        survey
    }

    fn images(&self) -> Vec<(Name, PathBuf)> {
        let named = entries(self.0).into_iter().filter(|path| path.is_dir()).filter_map(|path| {
            Some((path.file_name()?.to_str().filter(|name| !name.starts_with('.'))?.into(), path))
        });
        named.collect()
    }

    /// Files that lie elsewhere than in the revision's own directory may have been replaced since.
    fn find(&self, revision: &Arc<Revision>) -> Option<Local> {
        let image = self.0.join(&*revision.name);
        let (own, files) =
            (image.join(&revision.manifest.revision), files_of(&revision.manifest, &image));
        let is_plain = |name: &str| Path::new(name).file_name().is_some_and(|it| it == name);
        let is_own = is_plain(&revision.name)
            && is_plain(&revision.manifest.revision)
            && files.iter().all(|file| file.parent() == Some(&own));
        Local::of(revision, files).filter(|_| is_own)
    }

    /// Deletes the plan's unused originals. A machine that may not write leaves that to another.
    pub fn tidy(&self, plan: &ImagePlan) -> Vec<FileError> {
        let fault = |id: &BaseImage| {
            let place = self.0.join(&*id.name).join(&*id.build);
            let is_harmless = |error: &io::Error| {
                use ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem};
                matches!(error.kind(), NotFound | PermissionDenied | ReadOnlyFilesystem)
            };
            let error = self.delete(id, &place, plan).err().filter(|it| !is_harmless(it))?;
            Err::<(), _>(error).on("delete", &place).err()
        };
        plan.unused_originals.iter().filter_map(fault).collect()
    }

    fn delete(&self, id: &BaseImage, place: &Path, plan: &ImagePlan) -> io::Result<()> {
        let image = self.0.join(&*id.name);
        if time_of_build(&id.build).is_none()
            || !is_built(place)
            || self.is_borrowed(id, &place.canonicalize()?)?
        {
            return Ok(());
        }
        let lock = build_lock(self.0, &id.name);
        fs::create_dir_all(lock.with_file_name(""))?;
        let lock = File::create(lock)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(()),
            locked => locked?,
        }
        if read_manifest(&image).is_ok_and(|latest| latest.revision.is(id)) {
            let mut usable = plan.usable.iter().filter(|it| it.name == id.name);
            name_instead(&image, usable.find_map(|it| self.find(it)).as_ref())?;
        }
        // The fingerprint goes last, so that a deletion that is cut short is taken up again.
        let mut files = entries(place).into_iter().filter(|it| it.is_file());
        files.try_for_each(
            |it| if it.ends_with(FINGERPRINT) { Ok(()) } else { fs::remove_file(it) },
        )?;
        fs::remove_dir_all(place)?;
        tracing::info!("deleted revision {} of {}", id.build, id.name);
        // This fails while the image has anything else.
        let _ = fs::remove_dir(image);
        Ok(())
    }

    /// Whether an admin has made another image or revision of these files, by a link or a path.
    fn is_borrowed(&self, id: &BaseImage, place: &Path) -> io::Result<bool> {
        let mut used = BTreeSet::new();
        for (name, image) in self.images() {
            if name != id.name {
                used.insert(image.canonicalize()?.join(&*id.build));
            }
            let latest = match read_manifest(&image) {
                Ok(latest) if !latest.revision.is(id) => latest,
                // Nobody can tell what a manifest names while it cannot be read.
                Err(_) if image.join(ImageManifest::FILE_NAME).try_exists()? => return Ok(true),
                _ => continue,
            };
            for file in &latest.files {
                used.insert(file.canonicalize()?);
            }
        }
        Ok(used.iter().any(|path| path.starts_with(place)))
    }
}

/// A link leads to files that an admin has moved away.
fn is_built(place: &Path) -> bool {
    !place.is_symlink() && place.join(FINGERPRINT).exists()
}

/// Leaves no manifest that names files that have gone.
fn name_instead(image: &Path, other: Option<&Local>) -> io::Result<()> {
    let path = image.join(ImageManifest::FILE_NAME);
    let Some(Local { revision, .. }) = other else { return fs::remove_file(path) };
    let (draft, text) = (path.with_extension("new"), toml::to_string(&revision.manifest));
    let mut file = File::create(&draft)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.write_all(text.map_err(io::Error::other)?.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}
