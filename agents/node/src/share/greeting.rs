//! What opens a guest's connection to the file server.

use std::ffi::OsString;
use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use topcluster_model::SaveId;
use topcluster_protocol::node::SharedPath;
use topcluster_protocol::{pack, unpack};

use super::wire::MESSAGE_BYTES;

#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    pub(super) token: String,
    pub(super) purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Purpose {
    /// FUSE's requests for this directory follow.
    Serve(OsString),
    /// Answered by a `Route` for each path.
    Find { paths: Vec<SharedPath>, mounted: Vec<OsString> },
    /// Every directory is drained. Answered by the digest of the server's state, or by a reason.
    Save(SaveId),
}

pub(super) fn send(mut to: impl Write, value: &impl Serialize) -> io::Result<()> {
    let bytes = pack(value)?;
    to.write_all(&[&(bytes.len() as u64).to_le_bytes()[..], &bytes].concat())
}

pub(super) fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let (mut length, mut bytes) = ([0; 8], Vec::new());
    from.read_exact(&mut length)?;
    from.take(u64::from_le_bytes(length).min(MESSAGE_BYTES as u64)).read_to_end(&mut bytes)?;
    Ok(unpack(&bytes)?)
}
