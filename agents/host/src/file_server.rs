//! The process that serves directories to one guest, as its job's owner.
//!
//! The server outlives a restart of this agent. Root never reads the files.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tokio::process::Command;
use topcluster_protocol::guest::{Account, SHARE_TOKEN_VARIABLE, Shares};
use topcluster_protocol::router::GATEWAY;

use crate::config::VmConfig;
use crate::process::Process;
use crate::shared_directories::data_directories;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileServer {
    pub(crate) process: Process,
    pub(crate) shares: Shares,
}

impl FileServer {
    /// Returns `None` if the host shares no directory. A guest with a router has no address here.
    pub(crate) fn start(
        config: &VmConfig,
        node_agent: &Path,
        guest: Option<Ipv4Addr>,
        owner: &Account,
        token: String,
    ) -> io::Result<Option<Self>> {
        let mut command = Command::new(node_agent);
        command.args(["share", "--guest", &guest.unwrap_or(Ipv4Addr::LOCALHOST).to_string()]);
        let directories = match &config.shared_directories {
            Some(listed) if listed.0.is_empty() => return Ok(None),
            Some(listed) => listed.0.clone(),
            None => {
                command.arg("--all-but").arg(&config.prefix);
                data_directories(Path::new("/"), &config.prefix)
            }
        };
        command.args(&directories);
        let address = guest.map_or(Ok(Ipv4Addr::LOCALHOST), address_facing)?;
        let listener = TcpListener::bind((address, 0))?;
        let address = guest.map_or(GATEWAY, |_| address);
        let server = SocketAddrV4::new(address, listener.local_addr()?.port());
        let shares = Shares { directories, server, token };

        command.env_clear().env(SHARE_TOKEN_VARIABLE, &shares.token).current_dir("/");
        command.stdin(OwnedFd::from(listener)).process_group(0);
        topcluster_machine::run_as(command.as_std_mut(), owner);
        let child = command.spawn()?;
        let process = child.id().and_then(|pid| Process::find(pid.cast_signed()));
        Ok(Some(Self { process: process.ok_or(io::ErrorKind::NotFound)?, shares }))
    }
}

/// Connecting a UDP socket sends nothing, and has the kernel choose the route.
fn address_facing(guest: Ipv4Addr) -> io::Result<Ipv4Addr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    match socket.connect((guest, 9)).and_then(|()| socket.local_addr())? {
        SocketAddr::V4(address) => Ok(*address.ip()),
        SocketAddr::V6(_) => Err(io::ErrorKind::AddrNotAvailable.into()),
    }
}
