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
mod handshake;
mod server;
mod toolkit;

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

pub(crate) use self::client::{Rsh, rsh};
pub(crate) use self::handshake::Key;
pub(crate) use self::server::Server;
pub(crate) use self::toolkit::Toolkit;

/// The status for a failure of the remote start itself, as with `ssh`.
pub(crate) const FAILURE: u8 = 255;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Run(Bytes),
    Input(Bytes),
    EndOfInput,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Response {
    Output(Bytes),
    Error(Bytes),
    Exited(u8),
}

/// Nothing at the end of the stream.
async fn read_some(source: &mut (impl AsyncRead + Unpin)) -> Option<Bytes> {
    let mut data = BytesMut::with_capacity(64 << 10);
    source.read_buf(&mut data).await.is_ok_and(|count| count > 0).then(|| data.freeze())
}
