//! The copy's file systems. Each is mounted where one thread alone sees it, so none outlives us.

use std::fs;
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount, umount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{chdir, chroot, fchdir};

use super::partitions::Partition;
use super::system::{self, System};
use crate::error::{ImageError, ImportError, Unsuitable, at};
use crate::tool::Tool;

const BLKID: Tool = Tool { program: "blkid", package: "util-linux" };
const LOSETUP: Tool = Tool { program: "losetup", package: "mount" };
const RESIZE2FS: Tool = Tool { program: "resize2fs", package: "e2fsprogs" };
const XFS_GROWFS: Tool = Tool { program: "xfs_growfs", package: "xfsprogs" };
const BTRFS: Tool = Tool { program: "btrfs", package: "btrfs-progs" };

const KINDS: [&str; 4] = ["btrfs", "ext3", "ext4", "xfs"];
/// Where a root lies in its file system: at the top, or in a subvolume of Btrfs.
const PLACES: [&str; 3] = [".", "root", "@"];

/// Installs the loader in the partition that holds the system, and gives that with the system.
pub(super) fn adapt_root<'a>(
    disk: &Path,
    partitions: &'a [Partition],
    scratch: &Path,
) -> Result<(&'a Partition, System), ImportError> {
    let mut kinds = Vec::new();
    for partition in partitions {
        let volume = Volume::attach(disk, partition)?;
        if KINDS.contains(&volume.kind.as_str())
            && let Some(system) = volume.mounted(scratch, adapt)?
        {
            return Ok((partition, system));
        }
        kinds.push(volume.kind);
    }
    Err(Unsuitable::NoRoot { found: kinds, known: &KINDS }.into())
}

/// The calling thread must have a root directory of its own.
fn adapt(top: &Path) -> Result<Option<System>, ImportError> {
    let outside = fs::File::open("/").map_err(at(top))?;
    let is_directory = |path: &PathBuf| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    for root in PLACES.map(|place| top.join(place)).into_iter().filter(is_directory) {
        let failed = |errno: nix::Error| at(&root)(errno.into());
        // From inside, none of the image's links leads to a file of this machine's.
        chroot(&root).and_then(|()| chdir("/")).map_err(failed)?;
        let adapted = System::examine().map(|it| system::install_loader().and(Ok(it)));
        fchdir(&outside).and_then(|()| chroot(".")).map_err(failed)?;
        if adapted.is_some() {
            return Ok(adapted.transpose()?);
        }
    }
    Ok(None)
}

/// Grows a file system to the size of its partition.
pub(super) fn fill(disk: &Path, partition: &Partition, scratch: &Path) -> Result<(), ImportError> {
    let volume = Volume::attach(disk, partition)?;
    let while_mounted = |tool: Tool, words: &[&str]| {
        volume.mounted(scratch, |top| Ok(tool.output(|command| command.args(words).arg(top))?))
    };
    match volume.kind.as_str() {
        "xfs" => while_mounted(XFS_GROWFS, &[])?,
        "btrfs" => while_mounted(BTRFS, &["filesystem", "resize", "max"])?,
        // Without -f, resize2fs would ask for a check of what was just unmounted cleanly.
        _ => RESIZE2FS.output(|command| command.args(["-f", &volume.device]))?,
    };
    Ok(())
}

/// A partition as a loop device, which lasts as long as it is open.
struct Volume {
    device: String,
    kind: String,
    _open: fs::File,
}

impl Volume {
    fn attach(disk: &Path, partition: &Partition) -> Result<Self, ImageError> {
        let (offset, length) = partition.bytes();
        let options = format!("--find --show --offset {offset} --sizelimit {length}");
        let device = LOSETUP.output(|command| command.args(options.split(' ')).arg(disk))?;
        let open = fs::File::open(&device).map_err(at(Path::new(&device)));
        // The kernel delays the detaching until the device's last close.
        LOSETUP.output(|command| command.args(["--detach", &device]))?;
        let probe = ["--probe", "--match-tag", "TYPE", "--output", "value", &device];
        let kind = match BLKID.output(|command| command.args(probe)) {
            Err(ImageError::ToolFailed { .. }) => "unknown".into(),
            kind => kind?,
        };
        Ok(Self { device, kind, _open: open? })
    }

    fn mounted<T: Send>(
        &self,
        scratch: &Path,
        work: impl FnOnce(&Path) -> Result<T, ImportError> + Send,
    ) -> Result<T, ImportError> {
        let (Self { device, kind, .. }, top) = (self, scratch.join("mount"));
        fs::create_dir_all(&top).map_err(at(&top))?;
        // This machine may have been installed from the same image, and so have its UUID.
        let options = (kind == "xfs").then_some("nouuid");
        let inert = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        let failed = |errno: nix::Error| at(&top)(errno.into());
        let in_private = || {
            let (none, private) = (None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE);
            unshare(CloneFlags::CLONE_NEWNS)
                .and_then(|()| mount(none, "/", none, private, none))
                .map_err(failed)?;
            mount(Some(device.as_str()), &top, Some(kind.as_str()), inert, options)
                .map_err(|errno| Unsuitable::Unmountable { kind: kind.clone(), errno })?;
            let result = work(&top)?;
            umount(&top).map_err(failed)?;
            Ok(result)
        };
        let outcome = std::thread::scope(|scope| scope.spawn(in_private).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
