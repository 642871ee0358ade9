//! Converts a user's own image into one read-only disk, without privilege.
//!
//! So far this is only the interface: every image is refused.

use std::fs::File;

use topcluster_model::ImageSource;

#[expect(dead_code)]
mod access;

pub use access::{Access, VARIABLES};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    pub source: ImageSource,
    pub digest: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}: images cannot be converted yet")]
pub struct ConvertError(ImageSource);

impl ConvertError {
    pub fn may_pass(&self) -> bool {
        false
    }
}

pub fn resolve(source: &ImageSource, _: &Access) -> Result<Resolved, ConvertError> {
    Err(ConvertError(source.clone()))
}

pub fn convert(
    image: &Resolved,
    _: &Access,
    _most_bytes: u64,
    _disk: &File,
    _progress: &mut dyn FnMut(&str),
) -> Result<(), ConvertError> {
    Err(ConvertError(image.source.clone()))
}
