//! Images' revisions on one machine's disk, and copying images between machines.
//!
//! A revision lies where an admin has put it, in the images [`Directory`], or among the [`Copies`]
//! that a host has made for itself. Many machines may share the directory, so nothing is ever copied
//! into it.

mod copies;
mod digests;
mod directory;
mod local;
mod manifest;
mod sending;
mod wire;

pub use copies::{Copies, CopyError};
pub use digests::record_digests;
pub use directory::{Directory, FINGERPRINT, Survey, build_lock};
pub use local::Local;
pub use manifest::{ManifestError, read_manifest};
pub use sending::{OwnImages, serve};
pub use wire::fetch_own_image;
