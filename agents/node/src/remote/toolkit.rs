//! The files with which a payload reaches the job's other nodes.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use topcluster_protocol::node::Member;

use super::Key;
use crate::OwnCommand;

pub(crate) struct Toolkit {
    /// A line for each core, as both MPICH and Open MPI read it. It holds addresses, because
    /// physical hosts cannot resolve the names of guests.
    pub(crate) host_file: PathBuf,
    /// The same with a line for each of a script's tasks.
    pub(crate) task_file: PathBuf,
    pub(crate) rsh: PathBuf,
    /// The key, and then `ADDRESS:PORT NAME` for each rank whose port is known.
    peers: PathBuf,
    key: Key,
    members: Vec<Member>,
}

pub(super) struct Peer {
    pub(super) name: String,
    /// Port 0 stands for the only node of a job, which has no server.
    pub(super) address: SocketAddr,
}

impl Toolkit {
    /// `directory` must be private.
    pub(crate) fn write(
        directory: &Path,
        agent: &OwnCommand,
        key: &Key,
        members: &[Member],
        tasks: &[u32],
    ) -> io::Result<Self> {
        let [host_file, task_file, rsh, peers] =
            ["hosts", "tasks", "rsh", "peers"].map(|name| directory.join(name));
        let lines = |(member, count): (&Member, &u32)| {
            format!("{}\n", member.address).repeat(*count as usize)
        };
        let cores = members.iter().map(|member| (member, &member.cores));
        fs::write(&host_file, cores.map(lines).collect::<String>())?;
        fs::write(&task_file, members.iter().zip(tasks).map(lines).collect::<String>())?;

        let words = agent.0.iter().map(|word| word.as_bytes());
        let words = words.chain([b"rsh", &b"--peers"[..], peers.as_os_str().as_bytes()]);
        let command = shlex::bytes::try_join(words).map_err(io::Error::other)?;
        let mut script = File::options().write(true).create_new(true).mode(0o700).open(&rsh)?;
        script.write_all(&[b"#!/bin/sh\nexec ", &command[..], b" -- \"$@\"\n"].concat())?;

        let toolkit =
            Self { host_file, task_file, rsh, peers, key: key.clone(), members: members.to_vec() };
        fs::write(&toolkit.peers, toolkit.peer_list(if members.len() == 1 { &[0] } else { &[] }))?;
        Ok(toolkit)
    }

    pub(crate) fn write_peers(&self, ports: &[u16]) -> io::Result<()> {
        let draft = self.peers.with_extension("new");
        fs::write(&draft, self.peer_list(ports))?;
        fs::rename(draft, &self.peers)
    }

    fn peer_list(&self, ports: &[u16]) -> String {
        let mut list = hex::encode(self.key.0);
        for (member, port) in self.members.iter().zip(ports) {
            let _ = write!(list, "\n{} {}", SocketAddr::new(member.address, *port), member.name);
        }
        list
    }
}

pub(super) fn read_peers(path: &Path) -> io::Result<(Key, Vec<Peer>)> {
    let list = fs::read_to_string(path)?;
    let mut lines = list.lines();
    let key = lines.next().and_then(|line| hex::FromHex::from_hex(line).ok()).map(Key);
    let peers = lines.map(|line| {
        let (address, name) = line.split_once(' ')?;
        Some(Peer { name: name.into(), address: address.parse().ok()? })
    });
    key.zip(peers.collect()).ok_or_else(|| io::ErrorKind::InvalidData.into())
}
