//! Remote start: runs a command on another of the job's nodes, as `rsh` would.
//!
//! ```text
//! client                                  the other node's runner
//!   |<---------- challenge ----------------|
//!   |--- challenge, proof ---------------->|    fixed sizes, under a time limit
//!   |<---------- proof --------------------|
//!   |--- Run, Input..., EndOfInput ------->|
//!   |<-- Output..., Error..., Exited ------|
//! ```
//!
//! Like MPI's own traffic, what follows the handshake is not encrypted.

mod client;
mod files;
mod handshake;
mod server;
mod wire;

pub(crate) use self::client::{Rsh, rsh};
pub(crate) use self::files::RshFiles;
pub(crate) use self::handshake::Key;
pub(crate) use self::server::Server;
pub(crate) use self::wire::FAILURE;
