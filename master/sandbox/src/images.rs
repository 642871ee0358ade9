//! Each node's images directory: the machine's cache for all, or one of its own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use topcluster_revisions::Directory;

use super::error::{Context, Result};
use super::layout::{self, CACHE, HOST_STATE, IMAGES, SandboxDir};
use super::settings::{Host, Settings};
use super::{mounts, pbs};

pub(super) fn set_up_front(dir: &SandboxDir, settings: &Settings) -> Result<()> {
    let cached = Path::new(CACHE).join(pbs::images(settings));
    if !settings.no_shared_images {
        // The images are read-only, or libvirt would give those of all sandboxes to its QEMU user.
        return mounts::bind_read_only(cached, IMAGES);
    }
    let own = dir.state("images");
    if !own.exists() {
        link_images(&cached, &own)?;
    }
    mounts::bind(own, IMAGES)
}

/// No VM starts on the front node, so libvirt never follows these links.
fn link_images(cached: &Path, own: &Path) -> Result<()> {
    for image in Directory(cached).survey(&Default::default()).latest {
        let (name, revision) = (&*image.revision.name, &image.revision.manifest.revision);
        let (from, to) = (cached.join(name), own.join(name));
        layout::make_dir(to.join(revision))?;
        for file in fs::read_dir(from.join(revision)).on("list", &from)?.flatten() {
            let link = to.join(revision).join(file.file_name());
            symlink(file.path(), &link).on("create", &link)?;
        }
        let manifest = topcluster_images::ImageManifest::FILE_NAME;
        fs::copy(from.join(manifest), to.join(manifest)).on("copy", &from)?;
    }
    Ok(())
}

/// A host's own directory lies where the front node's libvirtd sees it too.
pub(super) fn directory_of(host: &Host, settings: &Settings) -> String {
    match settings.no_shared_images {
        true => format!("{HOST_STATE}/{}/images", host.name),
        false => IMAGES.into(),
    }
}

pub(super) fn set_up_host(host: &Host, settings: &Settings) -> Result<()> {
    if settings.no_shared_images {
        mounts::bind(directory_of(host, settings), IMAGES)
    } else {
        Ok(())
    }
}
