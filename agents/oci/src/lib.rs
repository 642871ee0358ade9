//! What a guest needs of OCI: the configuration that follows a converted disk's file system, and
//! saving its own system as an archive. The static guest agent links this, so it stays light.

mod blocks;
mod config;
mod error;
mod header;
mod layer;
mod snapshot;
mod trailer;

pub use config::Config;
pub use error::SaveError;
pub use snapshot::Snapshot;
pub use trailer::{FileSystem, Trailer};
