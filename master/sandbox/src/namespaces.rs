//! A node is a set of namespaces, which live as long as the supervisor keeps them open.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, setns, unshare};

use super::error::{Context, Result};
use super::layout::{self, RUN};
use super::mounts;

const KINDS: [&str; 4] = ["ipc", "uts", "net", "mnt"];

pub(super) struct Node(Vec<File>);

impl Node {
    /// Moves this process to a new node whose mounts start as a private copy of the present ones.
    pub(super) fn create(name: &str) -> Result<Self> {
        let kinds = CloneFlags::CLONE_NEWIPC
            | CloneFlags::CLONE_NEWUTS
            | CloneFlags::CLONE_NEWNET
            | CloneFlags::CLONE_NEWNS;
        unshare(kinds).to("make namespaces")?;
        mounts::stop_propagation()?;
        nix::unistd::sethostname(name).to("set the host name")?;
        Self::current()
    }

    pub(super) fn current() -> Result<Self> {
        Self::open(Path::new("/proc/self/ns"))
    }

    /// `directory` has a handle named after each kind of namespace.
    pub(super) fn open(directory: &Path) -> Result<Self> {
        let open = |kind| File::open(directory.join(kind)).on("open", directory.join(kind));
        KINDS.into_iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// Where, inside the sandbox, each node has a directory of handles.
    pub(super) fn directory() -> PathBuf {
        Path::new(RUN).join("nodes")
    }

    pub(super) fn handle(name: &str, kind: &str) -> PathBuf {
        Self::directory().join(name).join(kind)
    }

    /// Lets other processes of root enter this node, through the supervisor's descriptors.
    pub(super) fn publish(&self, name: &str) -> Result<()> {
        layout::make_dir(Self::directory().join(name))?;
        KINDS.into_iter().zip(&self.0).try_for_each(|(kind, file)| {
            let link = Self::handle(name, kind);
            let target = format!("/proc/1/fd/{}", file.as_raw_fd());
            std::os::unix::fs::symlink(target, &link).on("create", link)
        })
    }

    /// Also changes to the root directory. It allocates nothing, so it may follow a fork.
    pub(super) fn enter(&self) -> nix::Result<()> {
        self.0.iter().try_for_each(|file| setns(file, CloneFlags::empty()))
    }
}
