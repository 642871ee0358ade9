//! Ways to change what a private mount namespace shows without writing to the machine's files.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::error::{Context, Result, SandboxError};
use super::layout;

const NONE: Option<&str> = None;

/// A file or directory that stays within reach when a mount covers its path.
pub(super) struct Pinned(File);

impl Pinned {
    pub(super) fn new(path: &Path) -> Result<Self> {
        File::open(path).map(Self).on("open", path)
    }

    pub(super) fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

pub(super) fn stop_propagation() -> Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).to("make mounts private")
}

pub(super) fn new(kind: &str, target: &Path, options: Option<&str>) -> Result<()> {
    let mounted = mount(Some(kind), target, Some(kind), MsFlags::MS_NOSUID, options);
    mounted.on(&format!("mount {kind} on"), target)
}

pub(super) fn tmpfs(target: impl AsRef<Path>, mode: u32) -> Result<()> {
    new("tmpfs", target.as_ref(), Some(&format!("mode={mode:o}")))
}

/// Shows this node's network devices, and takes the machine's cgroups out of reach.
pub(super) fn sysfs() -> Result<()> {
    umount2("/sys", MntFlags::MNT_DETACH).to("unmount /sys")?;
    new("sysfs", Path::new("/sys"), None)?;
    tmpfs("/sys/fs/cgroup", 0o755)
}

/// Keeps every change to `target` in `scratch`.
pub(super) fn overlay(target: &str, scratch: &str) -> Result<()> {
    layout::make_dir(format!("{scratch}/upper"))?;
    layout::make_dir(format!("{scratch}/work"))?;
    let options = format!("lowerdir={target},upperdir={scratch}/upper,workdir={scratch}/work");
    new("overlay", Path::new(target), Some(&options))
}

/// Makes both directories if need be, so `target` must exist or lie on a private file system.
pub(super) fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    layout::make_dir(&source)?;
    layout::make_dir(&target)?;
    attach(source.as_ref(), target.as_ref())
}

pub(super) fn bind_read_only(source: impl AsRef<Path>, target: &str) -> Result<()> {
    bind(source, target)?;
    let flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
    mount(NONE, target, NONE, flags, NONE).on("protect", target)
}

pub(super) fn attach(source: &Path, target: &Path) -> Result<()> {
    let flags = MsFlags::MS_BIND | MsFlags::MS_REC;
    mount(Some(source), target, NONE, flags, NONE).on("mount", target)
}

/// Covers `directory` with a private one that anyone may search and that has the same entries,
/// apart from `hidden`. Unlike an overlay, it keeps what is below them live and mounted.
pub(super) fn mirror(directory: impl AsRef<Path>, hidden: &[&str]) -> Result<()> {
    let directory = directory.as_ref();
    // The working directory stays in the original when the mount covers it.
    std::env::set_current_dir(directory).on("change to", directory)?;
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.on("list", directory)?;
    tmpfs(directory, 0o755)?;
    for name in entries.iter().map(fs::DirEntry::file_name) {
        if hidden.iter().any(|hidden| name == *hidden) {
            continue;
        }
        match mirror_entry(Path::new(&name), &directory.join(&name)) {
            Err(SandboxError::System { cause, .. }) if cause.kind() == ErrorKind::NotFound => {}
            outcome => outcome?,
        }
    }
    std::env::set_current_dir("/").on("change to", "/")
}

fn mirror_entry(source: &Path, target: &Path) -> Result<()> {
    if let Ok(destination) = fs::read_link(source) {
        return std::os::unix::fs::symlink(destination, target).on("create", target);
    }
    let made = if source.is_dir() { fs::create_dir(target) } else { fs::write(target, "") };
    made.on("create", target)?;
    attach(source, target)
}
