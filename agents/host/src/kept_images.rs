//! This host's own copies of the images that resumable jobs rest on, which outlast a new build.

use std::path::Path;
use std::{fs, io};

use nix::sys::statvfs::statvfs;
use sha2::{Digest, Sha256};
use topcluster_machine::{FileError, OnFile};
use topcluster_model::BaseImage;
use topcluster_protocol::guest::ImageManifest;

use crate::files;
use crate::images;

/// Keeps those of `whole` that are wanted, and drops the copies that are not.
pub(crate) fn update(
    directory: &Path,
    whole: &[(String, ImageManifest)],
    wanted: &[BaseImage],
) -> Result<(), FileError> {
    let places = Vec::from_iter(wanted.iter().map(|base| directory.join(place_of(base))));
    for unwanted in files::entries(directory).filter(|place| !places.contains(place)) {
        fs::remove_dir_all(&unwanted).on("remove", &unwanted)?;
    }
    let mut outcome = Ok(());
    for (base, place) in wanted.iter().zip(&places).filter(|(_, place)| !place.exists()) {
        if let Some(image) = images::find(whole, base) {
            outcome = outcome.and(keep(&base.name, image.clone(), place));
        }
    }
    outcome
}

pub(crate) fn list(directory: &Path) -> Vec<(String, ImageManifest)> {
    let places = files::entries(directory).filter(|place| place.extension().is_none());
    places.flat_map(|place| images::scan(&place).0).collect()
}

/// A manifest's revision is any text.
fn place_of(BaseImage { name, build }: &BaseImage) -> String {
    hex::encode(&Sha256::digest(format!("{name}/{build}"))[..8])
}

fn keep(name: &str, mut image: ImageManifest, place: &Path) -> Result<(), FileError> {
    let draft = place.with_extension("new");
    let copy = draft.join(name);
    [place.with_file_name(""), draft.clone(), copy.clone()]
        .iter()
        .try_for_each(|it| files::make_passable_dir(it))?;
    for (number, file) in image.files_mut().into_iter().enumerate() {
        let (original, kept) =
            (file.canonicalize().on("find", file)?, copy.join(number.to_string()));
        // Images that lie on another file system cannot be linked to.
        let link_or_copy =
            fs::hard_link(&original, &kept).or_else(|_| copy_if_it_fits(&original, &kept));
        link_or_copy.and_then(|()| fs::File::open(&kept)?.sync_all()).on("keep", &original)?;
        *file = number.to_string().into();
    }
    let manifest = copy.join(ImageManifest::FILE_NAME);
    let text = toml::to_string(&image).map_err(io::Error::other);
    text.and_then(|text| fs::write(&manifest, text))
        .and_then(|()| fs::File::open(&manifest)?.sync_all())
        .on("write", &manifest)?;
    fs::rename(&draft, place).on("create", place)
}

/// It is tried at every scan, and must not fill the disk of the host's VMs each time.
fn copy_if_it_fits(original: &Path, kept: &Path) -> io::Result<()> {
    let disk = statvfs(&kept.with_file_name(""))?;
    if original.metadata()?.len() >= disk.blocks_available() * disk.fragment_size() {
        return Err(io::ErrorKind::StorageFull.into());
    }
    fs::copy(original, kept).map(drop)
}
