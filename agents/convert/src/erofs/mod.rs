//! Writes an uncompressed EROFS, with none of the optional features.
//!
//! ```text
//! | superblock | contents of files | inodes | large directories and link targets |
//! ```
//!
//! Contents are appended as the layers stream, and the rest follows once the tree is final. The
//! writer is our own because `mkfs.erofs` reads tar only from 1.7 on, and `sqfstar` needs the
//! layers merged first, which takes a second pass.

mod directory;
mod inode;
mod layout;

pub(crate) use inode::{encode_device, encode_xattrs};
pub(crate) use layout::{begin, finish};
