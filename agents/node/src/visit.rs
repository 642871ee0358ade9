//! What `exec` and its job's keeper on the same host say to each other.
//!
//! ```text
//! exec --Arrive--> keeper, which answers once the job's nodes are ready
//!      <--Enter---         or with Refused, Leaving or Failed
//!      ---Done--->         after which Failed may still come
//! ```

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use serde::{Deserialize, Serialize};
use tokio::net::{UnixListener, UnixStream};
use topcluster_model::{Exit, Software};
use topcluster_protocol::next_connection;
use topcluster_protocol::node::Failure;
use topcluster_protocol::staging::GuestEntrance;

use crate::additions::Additions;

#[derive(Serialize, Deserialize)]
pub(crate) enum Visit {
    Arrive {
        software: Software,
        /// The task's number on this host, which chooses among several VMs.
        task: u32,
        /// The visitor is the job's script, so the job ends with it.
        is_script: bool,
    },
    Done(Exit),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Welcome {
    /// Any number of these may come first.
    Progress(String),
    Enter(Entrance),
    /// The nodes have this other software, and are in use.
    Refused(Software),
    /// The nodes are being released, and the visitor may then ask for new ones.
    Leaving,
    Failed(Failure),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Entrance {
    Host(Additions),
    Guest(GuestEntrance),
}

/// An abstract socket leaves no file behind, but any user can connect to it or take its name. So
/// both ends check the other's user.
pub(crate) fn listen(name: &str) -> io::Result<UnixListener> {
    let listener =
        std::os::unix::net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

pub(crate) async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        let (connection, _) = next_connection(|| listener.accept()).await;
        if is_own(&connection) {
            return connection;
        }
    }
}

pub(crate) fn connect(name: &str) -> io::Result<UnixStream> {
    let connection =
        std::os::unix::net::UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    connection.set_nonblocking(true)?;
    let connection = UnixStream::from_std(connection)?;
    if is_own(&connection) { Ok(connection) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

fn is_own(connection: &UnixStream) -> bool {
    connection.peer_cred().is_ok_and(|peer| peer.uid() == nix::unistd::geteuid().as_raw())
}
