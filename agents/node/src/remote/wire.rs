//! What follows the handshake.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;
use nix::sys::stat::{Mode, umask};
use serde::{Deserialize, Serialize};
use topcluster_model::Exit;
use topcluster_model::setup::WindowSize;
use topcluster_protocol::allocation::Limit;

use crate::limits::own_limits;
use crate::steps::Environment;

pub(super) const INPUT: u32 = 0;
pub(super) const OUTPUT: u32 = 1;
pub(super) const ERROR: u32 = 2;
/// The socket in `PMI_FD`. Each connection to the PMIx server has a channel after this one.
pub(super) const PMI: u32 = 3;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Frame {
    // One of these four opens a connection.
    Run(Box<Run>),
    /// From a keeper. The guest may use the connection the other way, for one of the host's commands.
    Offer,
    /// From a keeper: the adopted job is over.
    Conclude(Exit),
    /// From a host: all that follows is a client's conversation with this port of the guest.
    Forward {
        port: u16,
        /// The client came to the host's loopback, and so reaches the guest's.
        is_local: bool,
    },

    Data(u32, Bytes),
    End(u32),
    /// This many bytes of a channel have been written out, so as many more may be sent.
    Taken(u32, u32),
    /// Nobody reads the channel any more.
    Closed(u32),
    /// The command has connected to its PMIx server.
    Open(u32),
    Signal {
        number: u8,
        is_for_group: bool,
    },
    Resize(WindowSize),
    Exited(Exit),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) words: Vec<OsString>,
    /// Without a caller the command runs as under `ssh`: in the job's own context, until all
    /// its output has ended, and on if the connection is lost.
    pub(crate) caller: Option<Caller>,
    pub(crate) terminal: Option<WindowSize>,
    /// Output and errors go to one file, so they must keep their order.
    pub(crate) merges_output: bool,
    /// A script that the other side cannot read: the index of its word, and its contents.
    pub(crate) script: Option<(usize, Bytes)>,
    /// With these the command is a resumable job's script, and goes on if the connection is lost.
    #[serde(default)]
    pub(crate) files: Option<StreamFiles>,
}

/// The paths of a command's input, output and errors.
pub(crate) type StreamFiles = [OsString; 3];

/// The process that a command stands in for.
#[derive(Serialize, Deserialize)]
pub(crate) struct Caller {
    /// As in `/proc/self/environ`, which an emulated guest reads far sooner than a list.
    variables: Bytes,
    pub(crate) directory: OsString,
    /// Whether the directory is the host's, and not one that only a guest has.
    pub(crate) is_hosts_directory: bool,
    pub(crate) umask: u32,
    pub(crate) limits: Vec<Limit>,
    /// The scheduler has started the caller, so whatever the command leaves running must end.
    pub(crate) is_task: bool,
}

impl Caller {
    pub(crate) fn this_process(environment: &Environment, directory: OsString) -> Self {
        let entries = environment
            .iter()
            .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"]);
        let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
        umask(mask);
        Self {
            variables: Vec::from_iter(entries.flatten()).concat().into(),
            directory,
            is_hosts_directory: true,
            umask: mask.bits(),
            limits: own_limits(),
            is_task: false,
        }
    }

    pub(crate) fn environment(&self) -> Environment {
        let variable = |entry: &[u8]| {
            let at = entry.iter().position(|byte| *byte == b'=')?;
            Some((
                OsStr::from_bytes(&entry[..at]).into(),
                OsStr::from_bytes(&entry[at + 1..]).into(),
            ))
        };
        self.variables.split(|byte| *byte == 0).filter_map(variable).collect()
    }
}
