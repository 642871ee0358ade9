//! The two steps: finding out what a name stands for, and making the disk.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use topcluster_model::{FixedImage, ImageFormat, ImageSource, Reference};
use topcluster_oci::{Config, FileSystem, Trailer};

use crate::access::Access;
use crate::archive::Archive;
use crate::disk::Disk;
use crate::error::{Cause, ConvertError};
use crate::files;
use crate::image::{Blobs, Image};
use crate::progress::Progress;
use crate::registry::Registry;
use crate::sif::Sif;
use crate::unpack::unpack;

/// Asks a registry only about a tag, and reads only the headers of a file that is not compressed.
pub fn resolve(source: &ImageSource, access: &Access) -> Result<FixedImage, ConvertError> {
    let resolved = match source {
        ImageSource::Registry(reference) => digest_of(reference, access).map(|digest| {
            let fixed = Reference { digest: Some(digest.clone()), ..reference.clone() };
            FixedImage { source: ImageSource::Registry(fixed), digest }
        }),
        ImageSource::File { format, path, name } => open_file(*format, path, name.as_deref())
            .map(|(_, digest)| FixedImage { source: source.clone(), digest }),
    };
    resolved.map_err(|cause| ConvertError::new(source, cause))
}

/// Writes the image into the empty file `disk`, which gets no longer than `most_bytes` and is not
/// synced. `progress` gets whole lines for a job's log.
pub fn convert(
    image: &FixedImage,
    access: &Access,
    most_bytes: u64,
    disk: &File,
    progress: &mut dyn FnMut(&str),
) -> Result<(), ConvertError> {
    write_disk(image, access, most_bytes, disk, &mut Progress::new(progress))
        .map_err(|cause| ConvertError::new(&image.source, cause))
}

enum Contents {
    Layers(Image, Box<dyn Blobs>),
    Sif(Sif),
}

fn digest_of(reference: &Reference, access: &Access) -> Result<String, Cause> {
    match &reference.digest {
        Some(digest) => Ok(digest.clone()),
        None => Registry::new(reference, access)?.digest_of_tag(),
    }
}

/// Goes by what the file holds, so `format` matters only for an archive that is of both kinds.
fn open_file(
    format: ImageFormat,
    path: &str,
    name: Option<&str>,
) -> Result<(Contents, String), Cause> {
    let file = files::open(Path::new(path)).map_err(Cause::File)?;
    if Sif::is_in(&file) {
        return Sif::open(file).map(|(sif, digest)| (Contents::Sif(sif), digest));
    }
    let mut archive = Archive::open(file)?;
    let (image, digest) = archive.image(format, name)?;
    Ok((Contents::Layers(image, Box::new(archive)), digest))
}

fn open(image: &FixedImage, access: &Access) -> Result<Contents, Cause> {
    match &image.source {
        ImageSource::Registry(reference) => {
            let mut registry = Registry::new(reference, access)?;
            let (image, _) = Image::find(&mut registry, image.digest.parse()?)?;
            Ok(Contents::Layers(image, Box::new(registry)))
        }
        ImageSource::File { format, path, name } => {
            let (contents, digest) = open_file(*format, path, name.as_deref())?;
            if digest == image.digest { Ok(contents) } else { Err(Cause::Changed) }
        }
    }
}

fn write_disk(
    image: &FixedImage,
    access: &Access,
    most_bytes: u64,
    mut file: &File,
    progress: &mut Progress<'_>,
) -> Result<(), Cause> {
    let mut disk = Disk::new(file, most_bytes);
    let trailer = match open(image, access)? {
        Contents::Layers(image, mut blobs) => {
            unpack(&image.layers, &mut *blobs, &mut disk, progress)?;
            Trailer { file_system: FileSystem::Erofs, config: image.config }
        }
        Contents::Sif(sif) => {
            sif.copy(&mut disk, progress)?;
            Trailer { file_system: FileSystem::Squashfs, config: Config::default() }
        }
    };
    disk.finish()?;
    trailer.append_to(&mut file).map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => Cause::Damaged(error.to_string()),
        _ => Cause::Disk(error),
    })?;
    let length = file.metadata().map_err(Cause::Disk)?.len();
    if length > most_bytes {
        return Err(Cause::TooLarge(most_bytes));
    }
    progress.say(&format!("converted into a disk of {} MiB", length.div_ceil(1 << 20)));
    Ok(())
}
