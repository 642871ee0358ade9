//! The guest's end: mounts each directory, and carries its kernel's requests to the host.
//!
//! A directory is connected on first use, so an unused one costs only a mount.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::statfs::{FUSE_SUPER_MAGIC, statfs};
use topcluster_model::SaveId;
use topcluster_protocol::guest::{SCRATCH_TREES, Shares};
use topcluster_protocol::node::{ShareRefusal, ShareReply, SharedPath};

use super::exports::Route;
use super::greeting::{Purpose, receive};
use super::line::{Line, Lost, connect};
use super::wire::{DATA_BYTES, Fields, Header, MESSAGE_BYTES, Reply, opcode};
use crate::error::{Cannot, Doing};

const DEVICE: &str = "/dev/fuse";
/// The host may have to wait for an automounter.
const FIND_TIME: Duration = Duration::from_secs(300);
const READ_AHEAD_KIB: &str = "4096";

/// The job's owner, for whom the directories are mounted.
#[derive(Clone, Copy)]
pub(crate) struct Holder {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// The job is root here, so every user of the guest acts as the owner.
    pub(crate) is_root: bool,
}

pub(crate) struct Mounts {
    /// Absent if the host shares nothing, and once all is unmounted.
    shares: Option<Arc<Shares>>,
    owner: Holder,
    lost: Lost,
    mounted: Vec<Mount>,
}

struct Mount {
    line: Arc<Line>,
    /// The directories that were made for the mount point, innermost first.
    made: Vec<PathBuf>,
    forwarder: JoinHandle<()>,
}

/// Whether a path in a guest leads to the host's files.
pub(crate) fn is_shared(path: &Path) -> bool {
    statfs(path).is_ok_and(|found| found.filesystem_type() == FUSE_SUPER_MAGIC)
}

impl Mounts {
    /// `lost` is told if a directory can no longer be served.
    pub(crate) fn of(
        shares: Option<Shares>,
        owner: Holder,
        lost: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<Self, Cannot> {
        let (shares, lost) = (shares.map(Arc::new), Arc::new(lost));
        let mut mounts = Self { shares: shares.clone(), owner, lost, mounted: Vec::new() };
        let Some(shares) = shares else { return Ok(mounts) };
        // A user's own image has had the module loaded, and root must not run its programs.
        if !Path::new(DEVICE).exists() && !crate::own_image::is_in_use() {
            // If this fails, so does the opening of the device.
            let _ = Command::new("modprobe").arg("fuse").status();
        }
        shares.directories.iter().try_for_each(|directory| mounts.mount(&shares, directory))?;
        Ok(mounts)
    }

    /// Mounts what these paths need, and returns any refusal for each. Blocks.
    pub(crate) fn add(&mut self, paths: Vec<SharedPath>) -> Result<ShareReply, Cannot> {
        let Some(shares) = self.shares.clone() else {
            let refusal = |wanted: &SharedPath| {
                let path = Path::new(&wanted.path);
                let is_device = wanted.is_file && path.parent() == Some(Path::new("/dev"));
                (!is_device).then(|| ShareRefusal::Unlisted(path.display().to_string()))
            };
            return Ok(paths.iter().map(refusal).collect());
        };
        let mounted = self.mounted.iter().map(|it| it.line.directory.clone().into()).collect();
        let routes = connect(&shares, Purpose::Find { paths, mounted }).and_then(|host| {
            host.set_read_timeout(Some(FIND_TIME))?;
            receive::<Vec<Route>>(host)
        });
        let routes = routes.doing(format_args!("ask the file server at {}", shares.server))?;
        let follow = |route: Route| {
            let directories = match route {
                Ok(directories) => directories,
                Err(refusal) => return Ok(Some(refusal)),
            };
            for directory in directories.iter().map(Path::new) {
                if !may_cover(directory) {
                    return Ok(Some(ShareRefusal::GuestsOwn(directory.display().to_string())));
                }
                self.mount(&shares, directory)?;
            }
            Ok(None)
        };
        routes.into_iter().map(follow).collect()
    }

    fn mount(&mut self, shares: &Arc<Shares>, directory: &Path) -> Result<(), Cannot> {
        let device = File::options().read(true).write(true).open(DEVICE);
        let device = device.doing(format_args!("open {DEVICE}, which shared directories need"))?;
        let missing = directory.ancestors().take_while(|path| !path.exists());
        let made = missing.map(Into::into).collect();
        let owner @ Holder { uid, gid, .. } = self.owner;
        let line = Arc::new(Line::new(device, directory.into(), shares.clone(), self.lost.clone()));
        let attach = || {
            fs::create_dir_all(directory)?;
            let fd = line.device.as_raw_fd();
            let options =
                format!("fd={fd},rootmode=40000,user_id={uid},group_id={gid},allow_other");
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
            mount(Some("topcluster"), directory, Some("fuse"), flags, Some(&*options))?;
            let forwarder = Forwarder { line: line.clone(), owner };
            thread::Builder::new().spawn(move || forwarder.run())
        };
        let forwarder = attach().doing(format_args!("mount {}", directory.display()))?;
        self.mounted.push(Mount { line, made, forwarder });
        Ok(())
    }

    /// Stops all traffic until `thaw`, and gives the digest of what the server has saved. Blocks.
    pub(crate) fn freeze(&self, save: SaveId) -> Result<Option<String>, Cannot> {
        let Some(shares) = &self.shares else { return Ok(None) };
        let freeze = || {
            self.mounted.iter().try_for_each(|it| it.line.freeze())?;
            receive::<Result<String, String>>(connect(shares, Purpose::Save(save))?)?
                .map_err(io::Error::other)
        };
        freeze().map(Some).doing("save the shared directories")
    }

    pub(crate) fn thaw(&mut self, moved_to: Option<Shares>) {
        let moved_to = moved_to.filter(|_| self.shares.is_some()).map(Arc::new);
        self.mounted.iter().for_each(|it| it.line.thaw(moved_to.as_ref()));
        self.shares = moved_to.or(self.shares.take());
    }

    pub(crate) fn remove(&mut self) -> Result<(), Cannot> {
        self.shares = None;
        while let Some(Mount { line, made, forwarder }) = self.mounted.pop() {
            let directory = &line.directory;
            umount2(directory, MntFlags::MNT_FORCE | MntFlags::MNT_DETACH)
                .doing(format_args!("unmount {}", directory.display()))?;
            let _ = forwarder.join();
            for directory in made {
                // An application may have been installed in one of these since.
                let _ = fs::remove_dir(directory);
            }
        }
        Ok(())
    }
}

/// Whether a mount there would hide nothing of the guest's system.
pub(crate) fn may_cover(directory: &Path) -> bool {
    let is_scratch = SCRATCH_TREES.iter().any(|tree| directory.starts_with(tree));
    !directory.ancestors().any(Path::is_symlink) && (is_scratch || !has_files(directory))
}

/// A shared directory counts as empty.
fn has_files(directory: &Path) -> bool {
    if is_shared(directory) {
        return false;
    }
    let mut entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.any(|it| !it.file_type().is_ok_and(|kind| kind.is_dir()) || has_files(&it.path()))
}

struct Forwarder {
    line: Arc<Line>,
    owner: Holder,
}

impl Forwarder {
    fn run(&self) {
        let mut buffer = vec![0; MESSAGE_BYTES];
        let mut request = self.next_for_host(&mut buffer);
        if let Some(device) = request.and_then(|_| device_of(&self.line.directory)) {
            let _ = fs::write(format!("/sys/class/bdi/{device}/read_ahead_kb"), READ_AHEAD_KIB);
        }
        while let Some(length) = request {
            self.line.send(&buffer[..length]);
            request = self.next_for_host(&mut buffer);
        }
        self.line.close();
    }

    /// Answers requests locally until one must go to the host, and returns that one's length.
    fn next_for_host(&self, buffer: &mut [u8]) -> Option<usize> {
        loop {
            let length = match (&self.line.device).read(buffer) {
                Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) => {
                    continue;
                }
                read => read.ok()?,
            };
            let mut fields = Fields(&buffer[..length]);
            let Header { opcode, unique, uid, .. } = fields.header().ok()?;
            let reply = match opcode {
                opcode::INIT => negotiate(fields),
                opcode::SETATTR if self.owner.is_root => {
                    keep_owner(&mut buffer[..length]);
                    return Some(length);
                }
                _ if self.owner.is_root => return Some(length),
                // Installations run as root, and must neither depend on these files nor harm them.
                _ if uid != self.owner.uid && !opcode::NEED_NO_RIGHTS.contains(&opcode) => {
                    Err(Errno::EACCES)
                }
                _ => return Some(length),
            };
            self.line.reply(&Reply::to(unique, reply));
        }
    }
}

/// As root, `tar` and `cp -a` give files away, and fail if they cannot. The files stay the owner's.
fn keep_owner(setattr: &mut [u8]) {
    const HEADER_BYTES: usize = 40;
    const UID_AND_GID: u8 = 0b110;
    setattr.get_mut(HEADER_BYTES).into_iter().for_each(|given| *given &= !UID_AND_GID);
}

/// Returns `MAJOR:MINOR`. A `stat` would deadlock, since this thread would have to forward it.
fn device_of(directory: &Path) -> Option<String> {
    let mounts = fs::read_to_string("/proc/self/mountinfo").ok()?;
    let wanted = directory.to_str()?.replace(' ', "\\040");
    let mut mounts = mounts.lines().rev().map(|line| Vec::from_iter(line.split(' ')));
    mounts.find(|fields| fields.get(4) == Some(&&*wanted)).map(|fields| fields[2].into())
}

fn negotiate(mut fields: Fields) -> nix::Result<Reply> {
    // ASYNC_READ, POSIX_LOCKS, ATOMIC_O_TRUNC, BIG_WRITES, DONT_MASK, FLOCK_LOCKS,
    // AUTO_INVAL_DATA, ASYNC_DIO, PARALLEL_DIROPS, HANDLE_KILLPRIV and MAX_PAGES.
    const FEATURES: [u32; 11] = [0, 1, 3, 5, 6, 10, 12, 15, 18, 19, 22];
    const IN_BACKGROUND: u32 = 64;
    let [7, minor @ (17..), _, offered] = fields.u32s()? else { return Err(Errno::EPROTO) };
    let features = FEATURES.iter().fold(0, |all, bit| all | 1 << bit) & offered;
    let queue = IN_BACKGROUND | (IN_BACKGROUND * 3 / 4) << 16;
    let reply = Reply::new().u32s(&[7, minor.min(31), u32::MAX, features, queue, DATA_BYTES]);
    Ok(if minor < 23 { reply } else { reply.u32s(&[1, DATA_BYTES / 4096]).u32s(&[0; 8]) })
}
