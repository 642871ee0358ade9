//! Messages between a host agent and the node agent in a guest, and how that agent is delivered.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nix::unistd::{Gid, setgid, setgroups, setuid};
use serde::{Deserialize, Serialize};
use topcluster_model::{NodeId, RunMode, SaveId};

use crate::node::{NodeOrder, NodeReport};

pub const PORT_NAME: &str = "org.topcluster.agent";
/// The serial number of a read-only virtio disk that holds a tar archive with the node agent.
pub const AGENT_DISK_SERIAL: &str = "topcluster-agent";
/// The serial number of the read-only virtio disk by which a `registered` guest gets its keys.
pub const KEY_DISK_SERIAL: &str = "topcluster-keys";
/// The serial number of the read-only virtio disk that holds a user's own image.
pub const OWN_IMAGE_SERIAL: &str = "topcluster-image";
/// An image's loader unpacks the node agent to this path, and runs it with `guest`.
pub const AGENT_PATH: &str = "/run/topcluster/bin/topcluster-node";
/// The loader of an image that TopCluster has built leaves a static shell and its tools here.
pub const BUSYBOX_PATH: &str = "/run/topcluster/bin/busybox";
pub const RUNNER_SOCKET: &str = "/run/topcluster/runner.sock";
/// A tmpfs for an `Enrolment`'s files, emptied by `Wipe`.
pub const ENROLMENT_DIR: &str = "/run/topcluster/scheduler";
/// How a host agent hands `Shares::token` to the file server, out of other users' sight.
pub const SHARE_TOKEN_VARIABLE: &str = "TOPCLUSTER_SHARE_TOKEN";
/// A guest needs its own copy of these trees, except for `SCRATCH_TREES` within them.
pub const SYSTEM_TREES: [&str; 6] = ["/boot", "/dev", "/etc", "/proc", "/run", "/sys"];
/// A guest has its own copy of these trees, unless its job names them.
pub const SCRATCH_TREES: [&str; 3] = ["/dev/shm", "/tmp", "/var/tmp"];
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostToGuest {
    /// Sent after every boot, resume and reconnection. A repeat for the same node is harmless.
    /// A frozen guest thaws, and goes on with its job as the node that this names.
    Bind(Box<Binding>),
    Order(NodeOrder),
    /// Sent after the VM was paused in the middle of a job.
    SetClock(SystemTime),
    /// Stops the traffic of the shared directories, and has their server save its state as part of
    /// this save. Answered by `Frozen`.
    Freeze(SaveId),
    /// Removes every process, file and secret of the job. Answered by `Wiped` or `Failed`.
    Wipe,
    /// After a boot or a wipe: gives up the added memory that the guest can do without, and clears the free
    /// pages that have been in use. Answered by `Released`.
    Release,
    /// For a clone, whose disk for an own image was empty when its state was saved. Answered by `Booted`.
    EnterOwnImage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GuestToHost {
    /// The agent has opened its port. Whatever was sent before may be lost.
    Booted,
    /// Earlier messages on the port belong to an earlier binding.
    Bound {
        nonce: u64,
    },
    Heartbeat,
    Report(NodeReport),
    /// How many processes the guest's kernel has killed for want of memory since the last wipe.
    OomKills(u64),
    /// The job has left no room on the guest's own disk, at least for a moment.
    DiskFilled,
    /// The digest of what the file server saved, or why the guest cannot be saved.
    Frozen(Result<Option<String>, String>),
    Wiped,
    /// What each NUMA node still uses of its added memory.
    Released {
        kept_mib: Vec<u64>,
    },
    /// The guest could not carry out `Bind` or `Wipe`, or has lost a shared directory.
    Failed {
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub nonce: u64,
    pub hostname: String,
    pub now: SystemTime,
    /// Mixed into the kernel's random pool.
    pub seed: [u8; 32],
    /// Absent, like `tenant`, in a probe boot.
    pub network: Option<Network>,
    /// The guest answers once it has this size.
    #[serde(default)]
    pub size: Option<GuestSize>,
    pub tenant: Option<Tenant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestSize {
    /// The processors that are online.
    pub cpus: Vec<u32>,
    /// What each NUMA node has beyond the memory that it booted with.
    pub added_mib: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub address: Ipv4Addr,
    pub prefix_length: u8,
    pub gateway: Option<Ipv4Addr>,
    pub name_servers: Vec<IpAddr>,
    #[serde(default)]
    pub search: Vec<String>,
    #[serde(default)]
    pub mtu: Option<u16>,
    /// A clone has that of the VM that was saved, until it takes this one.
    #[serde(default)]
    pub mac: Option<[u8; 6]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    pub node: NodeId,
    pub owner: Account,
    pub shares: Option<Shares>,
    /// The job runs as the guest's root.
    #[serde(default)]
    pub root: bool,
}

/// Host directories that the guest mounts at the same paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shares {
    /// Every job gets these. The server decides which other directories a job may name.
    pub directories: Vec<PathBuf>,
    /// Takes one connection for each directory.
    pub server: SocketAddrV4,
    pub token: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    /// The primary group first.
    pub groups: Vec<(String, u32)>,
    pub home: PathBuf,
}

impl Account {
    /// Makes the calling process this user's, for good.
    pub fn assume(&self) -> nix::Result<()> {
        self.switch()()
    }

    /// Returns a call that does the same without allocating, so it may run between `fork` and `exec`.
    pub fn switch(&self) -> impl Fn() -> nix::Result<()> + use<> {
        let (uid, groups) =
            (self.uid, Vec::from_iter(self.groups.iter().map(|it| Gid::from(it.1))));
        move || {
            setgroups(&groups)?;
            setgid(*groups.first().ok_or(nix::Error::EINVAL)?)?;
            setuid(uid.into())
        }
    }
}

/// `manifest.toml` in an image's directory, whose name is the image's. Paths are relative to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageManifest {
    pub format: u32,
    pub os: String,
    /// Changes with every build.
    pub revision: String,
    pub mode: RunMode,
    /// The version of the image's `slurmd`. The default is the one that Debian has for `os`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slurmd: Option<String>,
    #[serde(default)]
    pub shared: bool,
    /// Whether an imported image's kernel has virtio-mem.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resizable: bool,
    /// If any groups are listed, only their members may use the image.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// A qcow2 file that is never written.
    pub disk: PathBuf,
    #[serde(flatten)]
    pub boot: Boot,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "a key is unknown, or there is neither `firmware` nor `kernel` with its keys")]
pub enum Boot {
    Kernel { kernel: PathBuf, initrd: PathBuf, command_line: String },
    Disk { firmware: Firmware },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Firmware {
    Bios,
    Uefi,
}

impl ImageManifest {
    pub const FILE_NAME: &str = "manifest.toml";
    pub const FORMAT: u32 = 1;

    pub fn is_resizable(&self) -> bool {
        self.resizable || matches!(self.boot, Boot::Kernel { .. })
    }

    pub fn files_mut(&mut self) -> Vec<&mut PathBuf> {
        match &mut self.boot {
            Boot::Kernel { kernel, initrd, .. } => vec![&mut self.disk, kernel, initrd],
            Boot::Disk { .. } => vec![&mut self.disk],
        }
    }
}
