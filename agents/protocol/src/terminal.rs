//! A user's terminal, joined through the master to a process on a node.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use topcluster_model::setup::TerminalInput;

pub const PAYLOAD_SESSION: u64 = 0;

/// Each call is answered within about a second, with a packed `TerminalReply`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TerminalCall {
    /// `received` is the mark of the last input that the node has had.
    Read { received: u64 },
    /// Writes count from 1.
    Write { number: u64, data: Bytes },
    /// The process has ended, and all its output was taken.
    Close,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TerminalReply {
    Absent,
    /// The user has typed nothing, or reads slowly: call again.
    NotYet,
    Input {
        mark: u64,
        input: TerminalInput,
    },
    Taken,
}

/// Root's shell in a guest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdminShell {
    pub session: u64,
    pub size: Option<topcluster_model::setup::WindowSize>,
}
