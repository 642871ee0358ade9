//! Where things are, on the machine and inside the sandbox.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::error::{Context, Result};

pub(super) const FRONT: &str = "front";
/// The node of the second master, and that daemon.
pub(super) const STANDBY: &str = "standby";
pub(super) const PATH: &str = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(super) const RUN: &str = "/run/sandbox";
pub(super) const PROGRAMS: &str = "/usr/libexec/topcluster";
pub(super) const PREFIX: &str = "/opt/topcluster";
pub(super) const PBS_PREFIX: &str = "/opt/pbs";
pub(super) const CACHE: &str = "/var/cache/topcluster";
pub(super) const IMAGES: &str = "/var/lib/topcluster-images";
pub(super) const MASTER_STATE: &str = "/var/lib/topcluster";
/// This has a directory for each host, because the front node's libvirtd must see them all.
pub(super) const HOST_STATE: &str = "/var/lib/topcluster-host";
pub(super) const SLURM_STATE: &str = "/var/lib/slurm";
pub(super) const MASTER_SOCKET: &str = "/run/topcluster/master.sock";

/// The directory that holds all that a sandbox keeps.
pub(super) struct SandboxDir(PathBuf);

impl SandboxDir {
    pub(super) fn new(path: &Path) -> Result<Self> {
        std::path::absolute(path).map(Self).on("resolve", path)
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn settings(&self) -> PathBuf {
        self.0.join("sandbox.toml")
    }

    /// The file that lists the sandbox's cgroups while it has any.
    pub(super) fn cgroups(&self) -> PathBuf {
        self.state("cgroups")
    }

    pub(super) fn lock(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.lock"))
    }

    pub(super) fn etc(&self, name: &str) -> PathBuf {
        self.0.join("etc").join(name)
    }

    pub(super) fn state(&self, name: &str) -> PathBuf {
        self.0.join("state").join(name)
    }

    pub(super) fn home(&self, user: &str) -> PathBuf {
        self.0.join("home").join(user)
    }

    pub(super) fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub(super) fn log(&self, daemon: &str) -> PathBuf {
        self.logs().join(format!("{daemon}.log"))
    }
}

/// The machine's directory for what all sandboxes share.
pub(super) fn cache() -> Result<PathBuf> {
    let chosen = std::env::var_os("TOPCLUSTER_CACHE").filter(|path| !path.is_empty());
    let path = chosen.map_or_else(|| CACHE.into(), PathBuf::from);
    std::path::absolute(&path).on("resolve", path)
}

pub(super) fn make_dir(path: impl AsRef<Path>) -> Result<()> {
    fs::create_dir_all(&path).on("create", path)
}

/// Makes a new file even where one exists, so that nothing is written through a link.
pub(super) fn write(path: impl AsRef<Path>, mode: u32, content: impl AsRef<[u8]>) -> Result<()> {
    let path = path.as_ref();
    path.parent().map_or(Ok(()), make_dir)?;
    if path.symlink_metadata().is_ok() {
        fs::remove_file(path).on("replace", path)?;
    }
    let file = fs::File::options().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(content.as_ref())).on("write", path)
}

pub(super) fn append_to(path: &Path) -> Result<fs::File> {
    fs::File::options().append(true).create(true).open(path).on("open", path)
}
