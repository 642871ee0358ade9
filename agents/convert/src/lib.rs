//! Converts a user's own image into one read-only disk, without privilege.
//!
//! The layers of an OCI or Docker image stream from a registry or an archive into an EROFS, and a
//! SIF file's squashfs is copied. Nothing is mounted, and nothing is unpacked on the host.

mod access;
mod archive;
mod compression;
mod conversion;
mod digest;
mod disk;
mod erofs;
mod error;
mod files;
mod image;
mod layer;
mod manifest;
mod progress;
mod registry;
mod sif;
mod tar;
mod tree;
mod unpack;

pub use access::{Access, VARIABLES};
pub use conversion::{convert, resolve};
pub use error::ConvertError;
