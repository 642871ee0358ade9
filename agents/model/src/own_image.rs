//! A user's own image, once it is known which contents its name stands for.

use serde::{Deserialize, Serialize};

use crate::ids::Name;
use crate::image_source::{ImageSource, Reference};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixedImage {
    /// A registry's tag has its digest here too.
    pub source: ImageSource,
    /// `sha256:HEX`.
    pub digest: String,
}

/// A converted image belongs to the user who could read its source, so a digest opens nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ImageKey {
    pub owner: Name,
    pub digest: Name,
}

#[derive(Debug, thiserror::Error)]
#[error("--save-image needs --root, since nobody else can change the system")]
pub struct SavesNothing;

impl FixedImage {
    /// Absent unless the name itself has a digest.
    pub fn named_by(source: &ImageSource) -> Option<Self> {
        let ImageSource::Registry(Reference { digest: Some(digest), .. }) = source else {
            return None;
        };
        Some(Self { source: source.clone(), digest: digest.clone() })
    }

    pub fn key(&self, owner: &str) -> ImageKey {
        ImageKey { owner: owner.into(), digest: self.digest.as_str().into() }
    }
}
