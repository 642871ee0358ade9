//! The process that serves the listed directories to one guest, as its job's owner.
//!
//! It outlives a restart of this agent. Root never looks into the directories.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::{Gid, Pid, setgid, setgroups, setuid};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use topcluster_protocol::guest::{Account, SHARE_TOKEN_VARIABLE, Shares};

use crate::process::Process;

/// A guest needs its own of these, and of all that is in the first five.
const OF_THE_GUEST: [&str; 11] =
    ["/dev", "/etc", "/proc", "/run", "/sys", "/", "/bin", "/lib", "/tmp", "/usr", "/var"];

#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Vec<PathBuf>")]
pub(crate) struct SharedDirectories(Vec<PathBuf>);

impl TryFrom<Vec<PathBuf>> for SharedDirectories {
    type Error = String;

    fn try_from(listed: Vec<PathBuf>) -> Result<Self, String> {
        let listed =
            Vec::from_iter(listed.iter().map(|path| PathBuf::from_iter(path.components())));
        for (index, path) in listed.iter().enumerate() {
            let wrong =
                |cause: &str| Err(format!("`{}` cannot be shared: {cause}", path.display()));
            let (trees, tops) = OF_THE_GUEST.split_at(5);
            if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
                return wrong("write its whole path, from /");
            }
            if trees.iter().any(|tree| path.starts_with(tree))
                || tops.iter().any(|top| path == Path::new(top))
            {
                return wrong("a guest needs its own");
            }
            let mut others = listed[..index].iter().chain(&listed[index + 1..]);
            if let Some(outer) = others.find(|other| path.starts_with(other)) {
                return wrong(&format!("`{}` has it already", outer.display()));
            }
        }
        Ok(Self(listed))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileServer {
    pub(crate) process: Process,
    pub(crate) shares: Shares,
}

impl SharedDirectories {
    /// Nothing if the list is empty.
    pub(crate) fn serve(
        &self,
        node_agent: &Path,
        guest: Ipv4Addr,
        owner: &Account,
        cpus: Option<CpuSet>,
    ) -> io::Result<Option<FileServer>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let address = address_facing(guest)?;
        let listener = TcpListener::bind((address, 0))?;
        let server = SocketAddrV4::new(address, listener.local_addr()?.port());
        let mut token = [0; 32];
        getrandom::fill(&mut token).map_err(|error| io::Error::other(error.to_string()))?;
        let shares = Shares { directories: self.0.clone(), server, token: hex::encode(token) };

        let mut command = Command::new(node_agent);
        command.args(["share", "--guest", &guest.to_string()]).args(&self.0);
        command.env_clear().env(SHARE_TOKEN_VARIABLE, &shares.token).current_dir("/");
        command.stdin(OwnedFd::from(listener)).process_group(0);
        let (uid, groups) =
            (owner.uid, Vec::from_iter(owner.groups.iter().map(|(_, gid)| Gid::from(*gid))));
        let become_owner = move || {
            // Our own cpuset may exclude the keeper's processors.
            let _ = cpus.map(|cpus| sched_setaffinity(Pid::from_raw(0), &cpus));
            setgroups(&groups)?;
            setgid(*groups.first().ok_or(io::ErrorKind::InvalidInput)?)?;
            Ok(setuid(uid.into())?)
        };
        // SAFETY: `become_owner` makes system calls only, and neither allocates nor locks.
        let child = unsafe { command.pre_exec(become_owner) }.spawn()?;
        let process = child.id().and_then(|pid| Process::find(pid.cast_signed()));
        Ok(Some(FileServer { process: process.ok_or(io::ErrorKind::NotFound)?, shares }))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(listed: &[&str]) -> Result<SharedDirectories, String> {
        Vec::from_iter(listed.iter().map(PathBuf::from)).try_into()
    }

    #[test]
    fn a_list_that_would_break_guests_is_refused_with_the_cause() {
        let good = read(&["/home/", "/home2", "/var/scratch", "/usr//local/."]).unwrap();
        assert_eq!(
            good.0.iter().map(|path| path.to_str().unwrap()).collect::<String>(),
            "/home/home2/var/scratch/usr/local"
        );
        for (listed, cause) in [
            (&["~/data"][..], "from /"),
            (&["/home/../etc"], "from /"),
            (&["/"], "its own"),
            (&["/run/user"], "its own"),
            (&["/home/a", "/home"], "`/home` has it already"),
            (&["/home", "/home/"], "`/home` has it already"),
        ] {
            assert!(read(listed).unwrap_err().contains(cause), "{listed:?}");
        }
    }
}
