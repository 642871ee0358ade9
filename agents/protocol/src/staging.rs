//! How a runner moves a job's files.
//!
//! ```text
//! runner --FileCall--> master   files sent along, and files kept for `fetch`
//! runner --HostTask--> keeper   from a guest: the host's files and network, as the job's owner
//! ```

use std::net::SocketAddr;

use bytes::Bytes;
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use topcluster_model::staging::{FileKind, Transfer};
use topcluster_model::{JobId, Software, Stream};

use crate::peer::Peer;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileCall {
    /// One of the owner's uploads. The reply is empty at its end.
    ReadSent { sha256: String, offset: u64 },
    /// Like every call, this is answered only for the job's current attempt.
    MayStageOut,
    /// `index` is the transfer's place in the job's staging. Empty `data` ends the file.
    Keep { job: JobId, index: u16, kind: FileKind, offset: u64, data: Bytes },
}

/// A transfer is `Get Read*` or `Put Write*`, and ends with an empty piece. Each is answered with
/// a packed `HostTaskResult`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostTask {
    /// Opens the transfer's source. The answer is a packed `FileHeader`.
    Get(Box<Transfer>),
    Read,
    Put(Box<Transfer>, FileHeader),
    Write(Bytes),
    /// Belongs to no transfer. The answer is the path of a file in the owner's home.
    SaveOutput(OutputPiece),
    /// Asks the keeper to connect to the guest's runner, which is the only answer.
    Connect(Box<GuestEntrance>),
    /// Asks the keeper to serve these of the guest's ports. The answer is empty.
    Publish(Box<GuestEntrance>, Vec<u16>),
}

/// Where and how commands enter a guest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuestEntrance {
    /// Tells the members of an array apart, which may all be entered at one address.
    #[serde(default)]
    pub job: Option<JobId>,
    pub rank: u32,
    pub address: SocketAddr,
    pub secret: String,
    pub software: Software,
    /// The job's nodes, by rank.
    pub peers: Vec<Peer>,
}

/// A piece of output for which the master has no room. The first three fields name its file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputPiece {
    pub job: JobId,
    pub tag: u16,
    pub stream: Stream,
    pub offset: u64,
    pub data: Bytes,
}

/// What is known of a stream before its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileHeader {
    pub kind: FileKind,
    pub length: Option<u64>,
}

pub type HostTaskResult = Result<Bytes, TaskFailure>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct TaskFailure {
    pub message: String,
    pub is_transient: bool,
}

/// Computes `Transfer::permit`. No guest knows the keeper's token, so none can forge a transfer.
pub fn permit(keeper_token: &str, transfer: &Transfer) -> String {
    signed(keeper_token, transfer)
        .map(|mac| hex::encode(mac.finalize().into_bytes()))
        .unwrap_or_default()
}

pub fn is_permitted(keeper_token: &str, transfer: &Transfer) -> bool {
    let both = signed(keeper_token, transfer).zip(hex::decode(&transfer.permit).ok());
    both.is_some_and(|(mac, tag)| mac.verify_slice(&tag).is_ok())
}

fn signed(key: &str, transfer: &Transfer) -> Option<Hmac<Sha256>> {
    let Transfer { source, target, creation, .. } = transfer;
    let terms = crate::pack(&(source, target, creation)).ok()?;
    Some(Hmac::new_from_slice(key.as_bytes()).ok()?.chain_update(terms))
}
