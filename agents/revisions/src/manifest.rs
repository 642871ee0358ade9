//! Reading an image's `manifest.toml`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use topcluster_machine::{FileError, OnFile};
use topcluster_protocol::guest::ImageManifest;
use topcluster_protocol::site_image::Revision;

use crate::local::{Local, files_of};

/// A manifest goes to every host.
const MOST_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{}: {}", .0.display(), .1.message())]
    Malformed(PathBuf, Box<toml::de::Error>),
    #[error("{} has format {}, and this release reads {}", .0.display(), .1, ImageManifest::FORMAT)]
    Format(PathBuf, u32),
    #[error("{} is larger than {MOST_BYTES} bytes", .0.display())]
    TooLarge(PathBuf),
    #[error(transparent)]
    Incomplete(FileError),
}

/// The revision that the manifest in this image's directory names.
pub fn read_manifest(image: &Path) -> Result<Local, ManifestError> {
    #[derive(serde::Deserialize)]
    struct Header {
        format: u32,
    }
    let path = image.join(ImageManifest::FILE_NAME);
    let (mut file, mut text) = (File::open(&path).on("read", &path)?, String::new());
    let metadata = file.metadata().on("read", &path)?;
    if metadata.len() > MOST_BYTES {
        return Err(ManifestError::TooLarge(path));
    }
    file.read_to_string(&mut text).on("read", &path)?;
    let malformed = |cause| ManifestError::Malformed(path.clone(), Box::new(cause));
    let Header { format } = toml::from_str(&text).map_err(malformed)?;
    if format != ImageManifest::FORMAT {
        return Err(ManifestError::Format(path, format));
    }
    let manifest: ImageManifest = toml::from_str(&text).map_err(malformed)?;
    let files = files_of(&manifest, image);
    let sizes = files.iter().map(|file| Ok(file.metadata().on("find", file)?.len()));
    let sizes = sizes.collect::<Result<_, _>>().map_err(ManifestError::Incomplete)?;
    let edited = metadata.modified().on("read", &path)?;
    let edited = edited.duration_since(UNIX_EPOCH).unwrap_or_default();
    let made = time_of_build(&manifest.revision).unwrap_or(edited);
    let name = image.file_name().unwrap_or_default().to_string_lossy().into();
    Ok(Local { revision: Revision { name, manifest, sizes, made, edited }.into(), files })
}

/// A build names its revision after the time, as in `20261225T173226358Z`.
pub(crate) fn time_of_build(revision: &str) -> Option<Duration> {
    let (seconds, fraction) = revision.split_at_checked("20261225T173226".len())?;
    let time: jiff::Timestamp = format!("{seconds}.{fraction}").parse().ok()?;
    time.as_duration().try_into().ok()
}
