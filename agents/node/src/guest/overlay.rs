//! Makes a user's own image the root of the guest agent and of all that it starts.
//!
//! The guest has booted from a site's image, which goes on lending its kernel's modules, `modprobe`
//! for the kernel's own requests, and its disk for whatever the job writes.

use std::convert::Infallible;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{chdir, pivot_root};
use topcluster_oci::{FileSystem, Trailer};
use topcluster_protocol::guest::{BUSYBOX_PATH, OWN_IMAGE_SERIAL};

use super::error::GuestError;
use super::{attached, first_process};
use crate::error::{Cannot, Doing};
use crate::own_command::OwnCommand;
use crate::own_image::keep_config;

/// On the site's disk, and later at `LAYERS_INSIDE`. Only root can enter it.
const LAYERS: &str = "/var/lib/topcluster-overlay";
const LAYERS_INSIDE: &str = "/run/topcluster/overlay";
/// Where the site's root is for a moment.
const OLD_ROOT: &str = ".topcluster-site";
const FROM_THE_SITE: [&str; 6] = ["var/tmp", "tmp", "proc", "sys", "dev", "run"];
/// Container engines keep overlays here, which cannot lie on another.
const ENGINES: [&str; 3] = ["docker", "containerd", "containers"];
const NONE: Option<&str> = None;

/// Does nothing in a VM that has no such image, or not yet. Call it before there is a second thread.
pub(super) fn enter() -> Result<(), Cannot> {
    let Ok(Some(disk)) = attached::disk(OWN_IMAGE_SERIAL) else { return Ok(()) };
    if attached::is_empty(&disk) {
        // A clone then has them. If this fails, so does a mount.
        let _ = Command::new("modprobe").args(["-a", "erofs", "squashfs", "overlay"]).status();
        return Ok(());
    }
    let trailer = File::open(&disk).and_then(|mut disk| Trailer::read_from(&mut disk));
    let Trailer { file_system, config } = trailer.doing("read the job's image")?;
    let kind = match file_system {
        FileSystem::Erofs => "erofs",
        FileSystem::Squashfs => "squashfs",
    };
    unshare(CloneFlags::CLONE_NEWNS).doing("leave the site's mounts")?;
    let root = mount_layers(&disk, kind).doing("mount the job's image")?;
    switch_to(&root).doing("make the job's image the root")?;
    keep_config(&config).doing("note the image's configuration")?;
    first_process::begin().doing("give the job's image its first process")
}

/// Starts the agent anew, since `enter` needs a process with one thread. Returns only if that fails.
pub(super) fn restart_inside(agent: &OwnCommand) -> Cannot {
    let restart = || -> io::Result<Infallible> {
        attached::examine_again(OWN_IMAGE_SERIAL)?;
        Err(agent.with(&["guest"]).exec())
    };
    let Err(error) = restart().doing("enter the job's image");
    error
}

/// Set-id programs and devices are the image's way to root, so they work only with `--root`.
fn mount_layers(disk: &Path, kind: &str) -> io::Result<PathBuf> {
    DirBuilder::new().mode(0o700).create(LAYERS)?;
    let [lower, upper, work, root] =
        ["lower", "upper", "work", "root"].map(|it| Path::new(LAYERS).join(it));
    [&lower, &upper, &work, &root].into_iter().try_for_each(fs::create_dir)?;
    mount(Some(disk), &lower, Some(kind), MsFlags::MS_RDONLY, NONE)?;
    // Package managers rename directories, and expect hard links to stay one file.
    let options = format!(
        "lowerdir={LAYERS}/lower,upperdir={LAYERS}/upper,workdir={LAYERS}/work,redirect_dir=on,index=on"
    );
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOATIME;
    mount(Some("overlay"), &root, Some("overlay"), flags, Some(&*options))?;
    Ok(root)
}

/// The rest is mounted after the switch, so that the image's links lead to the image's places.
fn switch_to(root: &Path) -> io::Result<()> {
    let modules =
        format!("lib/modules/{}", fs::read_to_string("/proc/sys/kernel/osrelease")?.trim());
    fs::create_dir(root.join(OLD_ROOT))?;
    pivot_root(root, &root.join(OLD_ROOT))?;
    chdir("/")?;
    let site = Path::new("/").join(OLD_ROOT);
    bind(&site.join("usr").join(&modules), &Path::new("/").join(&modules))?;
    for tree in FROM_THE_SITE {
        let place = Path::new("/").join(tree);
        // A link here could lay one of these trees over another.
        if place.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
            fs::remove_file(&place)?;
        }
        bind(&site.join(tree), &place)?;
    }
    bind(&site.join(&LAYERS[1..]), Path::new(LAYERS_INSIDE))?;
    umount2(&site, MntFlags::MNT_DETACH)?;
    fs::remove_dir(site)?;
    ["/etc", "/bin"].into_iter().try_for_each(fs::create_dir_all)?;
    // Batch scripts and MPI launchers need a shell.
    if fs::symlink_metadata("/bin/sh").is_err() {
        symlink(BUSYBOX_PATH, "/bin/sh")?;
    }
    Ok(())
}

fn bind(from: &Path, to: &Path) -> io::Result<()> {
    // An image's link may lead to a directory that it lacks.
    let target = fs::read_link(to).map_or(to.into(), |link| to.with_file_name("").join(link));
    fs::create_dir_all(&target)?;
    Ok(mount(Some(from), &target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}

pub(super) fn open_to_root() -> io::Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_NOATIME, NONE)?;
    for engine in ENGINES {
        let (own, place) =
            (Path::new(LAYERS_INSIDE).join(engine), Path::new("/var/lib").join(engine));
        fs::create_dir_all(&own)?;
        bind(&own, &place)?;
    }
    Ok(())
}

/// An image may give files to the owner's uid, or to everyone. No wipe could put those back.
pub(super) fn check_unchanged(owner: u32) -> Result<(), GuestError> {
    let mut pending = vec![Path::new(LAYERS_INSIDE).join("upper")];
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(&directory).doing("list what the job has changed")?.flatten() {
            let found = entry.metadata().doing("list what the job has changed")?;
            let (is_removal, is_writable) =
                (found.file_type().is_char_device(), found.is_file() && found.mode() & 0o022 != 0);
            if found.uid() == owner || is_removal || is_writable {
                return Err(GuestError::ImageChanged);
            }
            pending.extend(found.is_dir().then(|| entry.path()));
        }
    }
    Ok(())
}
