//! The copy's file systems. Each is mounted where one thread alone sees it, so none outlives us.

use std::fs;
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount, umount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{chdir, chroot, fchdir};

use super::partitions::Partition;
use super::{Fault, system};
use crate::image::tool::Tool;
use crate::image::{ImageError, at};

const BLKID: Tool = Tool { program: "blkid", package: "util-linux" };
const FINDMNT: Tool = Tool { program: "findmnt", package: "util-linux" };
const MOUNT: Tool = Tool { program: "mount", package: "mount" };
const RESIZE2FS: Tool = Tool { program: "resize2fs", package: "e2fsprogs" };
const XFS_GROWFS: Tool = Tool { program: "xfs_growfs", package: "xfsprogs" };
const BTRFS: Tool = Tool { program: "btrfs", package: "btrfs-progs" };

const KINDS: [&str; 4] = ["btrfs", "ext3", "ext4", "xfs"];
/// Where a root lies in its file system: at the top, or in a subvolume of Btrfs.
const PLACES: [&str; 3] = [".", "root", "@"];

/// Installs the loader in the partition that holds the system, and gives that with the system's name.
pub(super) fn adapt_root<'a>(
    disk: &Path,
    partitions: &'a [Partition],
    scratch: &Path,
) -> Result<(&'a Partition, String), Fault> {
    let mut kinds = Vec::new();
    for partition in partitions {
        let kind = kind_of(disk, partition)?;
        if KINDS.contains(&kind.as_str())
            && let Some(os) = mounted(disk, partition, &kind, scratch, adapt)?
        {
            return Ok((partition, os));
        }
        kinds.push(kind);
    }
    Err(Fault::Unsuitable(format!(
        "none of its partitions ({}) is {} with an os-release file",
        kinds.join(", "),
        KINDS.join(" or ")
    )))
}

/// The calling thread must have a root directory of its own.
fn adapt(top: &Path) -> Result<Option<String>, Fault> {
    let outside = fs::File::open("/").map_err(at(top))?;
    let is_directory = |path: &PathBuf| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    for root in PLACES.map(|place| top.join(place)).into_iter().filter(is_directory) {
        let failed = |errno: nix::Error| at(&root)(errno.into());
        // From inside, none of the image's links leads to a file of this machine's.
        chroot(&root).and_then(|()| chdir("/")).map_err(failed)?;
        let adapted = system::name().map(|os| system::install_loader().and(Ok(os)));
        fchdir(&outside).and_then(|()| chroot(".")).map_err(failed)?;
        if adapted.is_some() {
            return adapted.transpose();
        }
    }
    Ok(None)
}

/// Grows a file system to the size of its partition.
pub(super) fn fill(disk: &Path, partition: &Partition, scratch: &Path) -> Result<(), Fault> {
    let kind = kind_of(disk, partition)?;
    mounted(disk, partition, &kind, scratch, |top| {
        match kind.as_str() {
            "xfs" => XFS_GROWFS.output(|command| command.arg(top)),
            "btrfs" => {
                BTRFS.output(|command| command.args(["filesystem", "resize", "max"]).arg(top))
            }
            _ => {
                let device = FINDMNT.output(|command| command.args(["-no", "SOURCE"]).arg(top))?;
                RESIZE2FS.output(|command| command.arg(device))
            }
        }?;
        Ok(())
    })
}

fn kind_of(disk: &Path, partition: &Partition) -> Result<String, ImageError> {
    let (offset, length) = partition.bytes();
    let options =
        format!("--probe --match-tag TYPE --output value --offset {offset} --size {length}");
    match BLKID.output(|command| command.args(options.split(' ')).arg(disk)) {
        Err(ImageError::ToolFailed { .. }) => Ok("unknown".into()),
        kind => kind,
    }
}

fn mounted<T: Send>(
    disk: &Path,
    partition: &Partition,
    kind: &str,
    scratch: &Path,
    work: impl FnOnce(&Path) -> Result<T, Fault> + Send,
) -> Result<T, Fault> {
    let (top, (offset, length)) = (scratch.join("mount"), partition.bytes());
    fs::create_dir_all(&top).map_err(at(&top))?;
    // This machine may have been installed from the same image, and so have its UUID.
    let twin = if kind == "xfs" { ",nouuid" } else { "" };
    let options = format!("loop,offset={offset},sizelimit={length},nosuid,nodev,noexec{twin}");
    let failed = |errno: nix::Error| at(&top)(errno.into());
    let in_private = || {
        let (none, private) = (None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE);
        unshare(CloneFlags::CLONE_NEWNS)
            .and_then(|()| mount(none, "/", none, private, none))
            .map_err(failed)?;
        MOUNT.output(|command| command.args(["-t", kind, "-o", &options]).args([disk, &top]))?;
        let result = work(&top)?;
        umount(&top).map_err(failed)?;
        Ok(result)
    };
    let outcome = std::thread::scope(|scope| scope.spawn(in_private).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
