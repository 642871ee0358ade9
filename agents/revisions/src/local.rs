//! A revision that is whole on this machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use topcluster_protocol::guest::ImageManifest;
use topcluster_protocol::site_image::Revision;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Local {
    pub revision: Arc<Revision>,
    /// In the order of its manifest's.
    pub(crate) files: Vec<PathBuf>,
}

impl Local {
    /// Absent unless each file is there at its full length.
    pub(crate) fn of(revision: &Arc<Revision>, files: Vec<PathBuf>) -> Option<Self> {
        let sizes = files.iter().map(|file| Some(file.metadata().ok()?.len()));
        let is_whole = sizes.eq(revision.sizes.iter().copied().map(Some));
        is_whole.then(|| Self { revision: revision.clone(), files })
    }

    /// With this machine's paths.
    pub fn manifest(&self) -> ImageManifest {
        let mut manifest = self.revision.manifest.clone();
        for (named, file) in manifest.files_mut().into_iter().zip(&self.files) {
            named.clone_from(file);
        }
        manifest
    }
}

/// The files that the manifest names, as seen from `image`.
pub(crate) fn files_of(manifest: &ImageManifest, image: &Path) -> Vec<PathBuf> {
    manifest.clone().files_mut().into_iter().map(|file| image.join(file)).collect()
}

pub(crate) fn entries(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.sort();
    paths
}
