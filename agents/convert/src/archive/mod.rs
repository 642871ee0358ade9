//! OCI and Docker archives, read in place.

mod cursor;
mod images;
mod members;

pub(crate) use members::Archive;
