//! Host directories in a guest, by FUSE over TCP.
//!
//! ```text
//! guest kernel --/dev/fuse-- guest agent ====TCP==== server, as the owner -- host's file system
//! ```
//!
//! The server ignores the ids that requests carry, so the host's kernel grants the guest exactly
//! the owner's rights, whoever is root there. QEMU knows nothing of it, and so can save the VM.
//!
//! In the guest, `forwarder` takes each request, and `shortcuts` answers it or lets it go down the
//! `line`, whose `replies` come back on another thread. On the host, `server` reads it and
//! `operations` carries it out.

mod bulk;
mod cache;
mod checkpoint;
mod contents;
mod exports;
mod forwarder;
mod greeting;
mod line;
mod listing;
mod locks;
mod mounts;
mod open_file;
mod opening;
mod operations;
mod replies;
mod scheduling;
mod server;
mod shortcuts;
#[cfg(test)]
mod tests;
mod tree;
mod wire;

pub(crate) use self::forwarder::Holder;
pub(crate) use self::mounts::{Mounts, is_shared, may_cover};
pub(crate) use self::server::Share;
