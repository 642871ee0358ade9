//! Runs a command elsewhere in the job: on another node, in a host's guest, or on a guest's host.
//!
//! ```text
//! caller                                  the other side
//!   |<---------- challenge ----------------|
//!   |--- challenge, proof ---------------->|    fixed sizes, under a time limit
//!   |<---------- proof --------------------|
//!   |--- Run, input, signals ------------->|
//!   |<-- output, errors, Exited -----------|
//! ```
//!
//! Like MPI's own traffic, what follows the handshake is not encrypted.

mod caller;
mod command;
mod files;
mod handshake;
mod pmix;
mod published;
mod rsh;
mod server;
mod session;
mod task;
mod wire;

pub(crate) use self::caller::{Attachment, call, call_lasting};
pub(crate) use self::command::{failure_code, refuse, serve, watch};
pub(crate) use self::files::{
    Endpoint, HOST_FILE, PEERS_FILE, RSH_FILES, RshFiles, TASK_FILE, read_peers,
};
pub(crate) use self::handshake::{HandshakeError, Key};
pub(crate) use self::published::{Published, forward};
pub(crate) use self::rsh::{FAILURE, Rsh, RshError, rsh};
pub(crate) use self::server::{Connection, Server, connect};
pub(crate) use self::session::Session;
pub(crate) use self::task::{TaskEnds, run_task};
pub(crate) use self::wire::{Caller, Frame, Run, StreamFiles};
