//! Host directories in a guest, by FUSE over TCP.
//!
//! ```text
//! guest kernel --/dev/fuse-- guest agent ====TCP==== server, as the owner -- host's file system
//! ```
//!
//! The server ignores the ids that requests carry, so the host's kernel grants the guest exactly
//! the owner's rights, whoever is root there. QEMU knows nothing of it, and so can save the VM.

mod checkpoint;
mod contents;
mod exports;
mod greeting;
mod line;
mod locks;
mod mounts;
mod open_file;
mod operations;
mod server;
#[cfg(test)]
mod tests;
mod tree;
mod wire;

pub(crate) use self::mounts::{Holder, Mounts, is_shared, may_cover};
pub(crate) use self::server::Share;
