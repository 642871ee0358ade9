//! The files with which a payload reaches the job's other nodes.

use std::fmt::Write as _;
use std::fs::{self, File, Metadata};
use std::io::{self, Write as _};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use topcluster_protocol::node::Peer;

use super::handshake::Key;
use crate::own_command::OwnCommand;

/// These lie beside the command in `$TOPCLUSTER_RSH`.
pub(crate) const HOST_FILE: &str = "hosts";
pub(crate) const TASK_FILE: &str = "tasks";
pub(crate) const PEERS_FILE: &str = "peers";
pub(crate) const RSH_FILES: [&str; 4] = [HOST_FILE, TASK_FILE, "rsh", PEERS_FILE];

pub(crate) struct RshFiles {
    /// A line for each core, as both MPICH and Open MPI read it. It holds addresses, because
    /// physical hosts cannot resolve the names of guests.
    pub(crate) host_file: PathBuf,
    /// Like `host_file`, with a line for each of a script's tasks.
    pub(crate) task_file: PathBuf,
    pub(crate) rsh: PathBuf,
    /// The key, and then `ADDRESS:PORT NAME HOST` for each rank whose port is known.
    peers_file: PathBuf,
    key: Key,
    peers: Vec<Peer>,
}

pub(crate) struct Endpoint {
    /// Its own, and that of the host under a VM.
    pub(crate) names: Vec<String>,
    /// Port 0 stands for the only node of a job, which has no server.
    pub(crate) address: SocketAddr,
}

impl RshFiles {
    /// `directory` must be private.
    pub(crate) fn write(
        directory: &Path,
        agent: &OwnCommand,
        key: &Key,
        peers: &[Peer],
        tasks: &[u32],
    ) -> io::Result<Self> {
        let [host_file, task_file, rsh, peers_file] = RSH_FILES.map(|name| directory.join(name));
        let lines =
            |(peer, count): (&Peer, &u32)| format!("{}\n", peer.address).repeat(*count as usize);
        let cores = peers.iter().map(|peer| (peer, &peer.cores));
        put(&host_file, cores.map(lines).collect::<String>().as_bytes(), 0o666)?;
        put(&task_file, peers.iter().zip(tasks).map(lines).collect::<String>().as_bytes(), 0o666)?;

        let words = agent.0.iter().map(|word| word.as_bytes());
        let words = words.chain([b"rsh", &b"--peers"[..], peers_file.as_os_str().as_bytes()]);
        let command = shlex::bytes::try_join(words).map_err(|_| io::ErrorKind::InvalidFilename)?;
        put(&rsh, &[b"#!/bin/sh\nexec ", &command[..], b" -- \"$@\"\n"].concat(), 0o700)?;

        let rsh_files =
            Self { host_file, task_file, rsh, peers_file, key: key.clone(), peers: peers.to_vec() };
        rsh_files.write_peers(if peers.len() == 1 { &[0] } else { &[] })?;
        Ok(rsh_files)
    }

    pub(crate) fn write_peers(&self, ports: &[u16]) -> io::Result<()> {
        let mut list = hex::encode(self.key.0);
        for (peer, port) in self.peers.iter().zip(ports) {
            let address = SocketAddr::new(peer.address, *port);
            let _ = write!(list, "\n{address} {} {}", peer.name, peer.host);
        }
        put(&self.peers_file, list.as_bytes(), 0o666)
    }
}

/// Readers see all of the file or none. One that an earlier member of an array has left intact stays.
fn put(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let is_intact = |found: Metadata| {
        found.is_file()
            && found.len() == contents.len() as u64
            && found.mode() & 0o700 == mode & 0o700
            && fs::read(path).is_ok_and(|found| found == contents)
    };
    if path.symlink_metadata().is_ok_and(is_intact) {
        return Ok(());
    }
    let draft = path.with_extension("new");
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(mode)
        .open(&draft)?
        .write_all(contents)?;
    fs::rename(draft, path)
}

pub(crate) fn read_peers(path: &Path) -> io::Result<(Key, Vec<Endpoint>)> {
    let list = fs::read_to_string(path)?;
    let mut lines = list.lines();
    let key = lines.next().and_then(|line| hex::FromHex::from_hex(line).ok()).map(Key);
    let peers_file = lines.map(|line| {
        let (address, names) = line.split_once(' ')?;
        Some(Endpoint {
            names: names.split_whitespace().map(Into::into).collect(),
            address: address.parse().ok()?,
        })
    });
    key.zip(peers_file.collect()).ok_or_else(|| io::ErrorKind::InvalidData.into())
}
