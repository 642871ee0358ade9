//! Starts a VM's router, and leads the VM's tap device to it.
//!
//! ```text
//! QEMU -- the guest's tap ==tc== the router's tap -- the router
//! ```
//!
//! All that comes in on either device goes out on the other, so the host's own stack sees none of it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Stdio;

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use topcluster_protocol::router::{ROUTER_MAC, RouterPorts, RouterSettings};
use topcluster_protocol::{pack, unpack};

use crate::files;
use crate::process::Process;
use crate::tc::{self, TcError};

/// A classic BPF program that matches every frame.
const EVERY_FRAME: &str = "1,6 0 0 4294967295";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Router {
    pub(crate) process: Process,
    pub(crate) ports: RouterPorts,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RouterError {
    #[error("no tap device can be made: {0}")]
    Tap(io::Error),
    #[error("tc cannot redirect its frames: {0}")]
    Redirect(#[from] TcError),
    #[error("it ended at once, and the host agent's log says why")]
    Ended,
    #[error(transparent)]
    System(#[from] io::Error),
}

/// Writes in place, since the router keeps the file open.
pub(crate) fn write_settings(path: &Path, settings: &RouterSettings) -> io::Result<()> {
    let (bytes, mut file) = (pack(settings)?, files::private_file().open(path)?);
    file.write_all(&bytes)?;
    file.set_len(bytes.len() as u64)
}

impl Router {
    /// `namespace` is the network namespace that has `guests_tap`.
    pub(crate) async fn start(
        node_agent: &Path,
        settings: &Path,
        guests_tap: &str,
        namespace: File,
    ) -> Result<Self, RouterError> {
        let (device, own_tap) = in_namespace(&namespace, open_tap).map_err(RouterError::Tap)?;
        let mut command = Command::new(node_agent);
        command.arg("route").arg(settings).env_clear().current_dir("/").process_group(0);
        // Without its guest's frames it does nothing, and it is killed if this fails.
        let mut child = command.stdin(device).stdout(Stdio::piped()).spawn()?;
        let process = child.id().and_then(|pid| Process::find(pid.cast_signed()));
        let process = Killed(Some(process.ok_or(RouterError::Ended)?));
        tc::run(&redirection(guests_tap, &own_tap), namespace).await?;
        let mut answer = [0; 64];
        let length = child.stdout.as_mut().ok_or(RouterError::Ended)?.read(&mut answer).await?;
        let ports = unpack(&answer[..length]).map_err(|_| RouterError::Ended)?;
        Ok(Self { process: process.spare().ok_or(RouterError::Ended)?, ports })
    }
}

/// Joins two devices that lead nowhere, to see whether this kernel can.
pub(crate) async fn rehearse() -> Result<(), RouterError> {
    let [guest, router] = [open_tap(), open_tap()].map(|tap| tap.map_err(RouterError::Tap));
    let (guest, router) = (guest?, router?);
    Ok(tc::run(&redirection(&guest.1, &router.1), File::open("/proc/self/ns/net")?).await?)
}

/// Kills a process when dropped.
struct Killed(Option<Process>);

impl Killed {
    fn spare(mut self) -> Option<Process> {
        self.0.take()
    }
}

impl Drop for Killed {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Process::kill);
    }
}

/// The last rule keeps the host's users from broadcasting to the guest through its device.
fn redirection(guest: &str, router: &str) -> String {
    let rule = "pref 1 handle 1 protocol all bpf";
    let lead = |from, to| {
        format!(
            "qdisc replace dev {from} clsact\nfilter replace dev {from} ingress {rule} \
             bytecode \"{EVERY_FRAME}\" action mirred egress redirect dev {to}\n"
        )
    };
    let [a, b, c, d, ..] = ROUTER_MAC;
    let source = u32::from_be_bytes([a, b, c, d]);
    let only_routers = format!("4,32 0 0 6,21 0 1 {source},6 0 0 0,6 0 0 2");
    let guard =
        format!("filter replace dev {guest} egress {rule} da bytecode \"{only_routers}\"\n");
    [lead(guest, router), lead(router, guest), guard].concat()
}

/// A thread of its own enters the namespace, so no other task is ever in it.
fn in_namespace<T: Send>(namespace: &File, work: fn() -> io::Result<T>) -> io::Result<T> {
    let enter = || setns(namespace, CloneFlags::CLONE_NEWNET).map_err(io::Error::from);
    let outcome = std::thread::scope(|scope| scope.spawn(|| enter().and_then(|()| work())).join());
    outcome.unwrap_or_else(|_| Err(io::ErrorKind::Interrupted.into()))
}

/// Makes a device that is up, and lasts as long as the descriptor.
fn open_tap() -> io::Result<(OwnedFd, String)> {
    let mut options = File::options();
    let device =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    let control = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    let flags = |flags: i32| libc::__c_anonymous_ifr_ifru { ifru_flags: flags as i16 };
    let kind = flags(libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR);
    let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: kind };
    request.ifr_name[..8].copy_from_slice(&b"router%d".map(u8::cast_signed));
    // Whole segments of up to 64 KiB pass from guest to guest, and nobody sums them.
    let offloads = libc::TUN_F_CSUM | libc::TUN_F_TSO4;
    // SAFETY: the first and the last request read and write one `ifreq`; the other takes a number.
    unsafe {
        Errno::result(libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &raw mut request))?;
        Errno::result(libc::ioctl(device.as_raw_fd(), libc::TUNSETOFFLOAD, offloads))?;
        request.ifr_ifru = flags(libc::IFF_UP);
        Errno::result(libc::ioctl(control.as_raw_fd(), libc::SIOCSIFFLAGS, &raw mut request))?;
    }
    let name = request.ifr_name.iter().take_while(|it| **it != 0);
    Ok((device.into(), name.map(|it| char::from(it.cast_unsigned())).collect()))
}
