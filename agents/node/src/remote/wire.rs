//! What follows the handshake.

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

/// The status for a failure of the remote start itself, as with `ssh`.
pub(crate) const FAILURE: u8 = 255;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Request {
    Run(Bytes),
    Input(Bytes),
    EndOfInput,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Response {
    Output(Bytes),
    Error(Bytes),
    Exited(u8),
}

pub(super) async fn read_some(source: &mut (impl AsyncRead + Unpin)) -> Option<Bytes> {
    let mut data = BytesMut::with_capacity(64 << 10);
    source.read_buf(&mut data).await.is_ok_and(|count| count > 0).then(|| data.freeze())
}
