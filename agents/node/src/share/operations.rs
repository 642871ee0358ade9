//! From a request to the system calls that carry it out. No symbolic link is followed here: the
//! guest reads it, and looks the target up on its own side.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{self, AT_FDCWD, AtFlags, OFlag, RenameFlags};
use nix::sys::stat::{self, FileStat, Mode, SFlag};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{self, AccessFlags, UnlinkatFlags};

use super::contents::{self, path_of, set_attributes};
use super::locks::{Locks, Request};
use super::tree::{Identity, Tree};
use super::wire::{Fields, Header, Reply, opcode};
use crate::sync::lock;

const INTERRUPT_PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Server {
    pub(super) directory: PathBuf,
    device: OnceLock<u64>,
    pub(super) tree: Mutex<Tree>,
    /// Held to write by a rename, and to read while a path is followed.
    names: RwLock<()>,
    pub(super) locks: Locks,
}

pub(super) enum Answer {
    /// Empty for a request that takes no reply.
    Now(Vec<u8>),
    Later(Request),
}

impl Server {
    pub(super) fn new(directory: PathBuf) -> Self {
        Self { directory, ..Self::default() }
    }

    pub(super) fn answer(&self, request: &[u8]) -> Answer {
        let (mut fields, silence) = (Fields(request), Answer::Now(Vec::new()));
        let Ok(Header { opcode, unique, node, .. }) = fields.header() else { return silence };
        let outcome = match opcode {
            opcode::FORGET | opcode::BATCH_FORGET => {
                let _ = self.forget(opcode, node, fields);
                return silence;
            }
            opcode::INTERRUPT => match fields.u64s() {
                Ok([request]) if self.locks.interrupt(request) => {
                    return Answer::Now(Reply::to(request, Err(Errno::EINTR)));
                }
                // The request may not be waiting yet. The kernel repeats the interrupt while it is
                // open.
                _ => {
                    std::thread::sleep(INTERRUPT_PAUSE);
                    Err(Errno::EAGAIN)
                }
            },
            opcode::GETLK => self.lock_request(unique, fields).and_then(Request::obstacle),
            opcode::SETLK | opcode::SETLKW => match self.lock(opcode, unique, fields, request) {
                Ok(Some(waiter)) => return Answer::Later(waiter),
                outcome => outcome.map(|_| Reply::new()),
            },
            _ => self.carry_out(opcode, node, fields),
        };
        Answer::Now(Reply::to(unique, outcome))
    }

    fn opened_as(&self, fields: &mut Fields) -> nix::Result<Arc<File>> {
        lock(&self.tree).handle(fields.u64s::<1>()?[0])
    }

    fn lockable(&self, fields: &mut Fields) -> nix::Result<Arc<File>> {
        lock(&self.tree).lockable(fields.u64s::<1>()?[0])
    }

    fn lock_request(&self, unique: u64, mut fields: Fields) -> nix::Result<Request> {
        self.locks.request(unique, self.lockable(&mut fields)?, fields)
    }

    fn lock(
        &self,
        opcode: u32,
        unique: u64,
        fields: Fields,
        as_sent: &[u8],
    ) -> nix::Result<Option<Request>> {
        let request = self.lock_request(unique, fields)?;
        match request.try_lock() {
            Err(Errno::EAGAIN) if opcode == opcode::SETLKW => {
                self.locks.enqueue(&request, as_sent).and(Ok(Some(request)))
            }
            outcome => outcome.and(Ok(None)),
        }
    }

    fn carry_out(&self, opcode: u32, node: u64, mut fields: Fields) -> nix::Result<Reply> {
        let done = |()| Reply::new();
        match opcode {
            opcode::LOOKUP => self.make(node, fields.name()?, |_, _| Ok(())),
            opcode::GETATTR => Ok(Reply::attributes(&self.stat(&*self.locate(node)?)?)),
            opcode::SETATTR => {
                let file = self.locate(node)?;
                set_attributes(&file, fields, |handle| lock(&self.tree).handle(handle))?;
                Ok(Reply::attributes(&self.stat(&file)?))
            }
            opcode::ACCESS => {
                let mask = AccessFlags::from_bits_truncate(fields.u32s::<1>()?[0].cast_signed());
                unistd::access(&path_of(&*self.locate(node)?), mask).map(done)
            }
            opcode::READLINK => {
                let mut reply = Reply::new();
                reply.bytes.extend(fcntl::readlinkat(self.locate(node)?, "")?.as_bytes());
                Ok(reply)
            }
            opcode::STATFS => {
                let it = fstatvfs(self.locate(node)?)?;
                let (blocks, files) = (it.blocks(), it.files());
                let counts =
                    [blocks, it.blocks_free(), it.blocks_available(), files, it.files_free()];
                let sizes = [it.block_size(), it.name_max(), it.fragment_size()];
                Ok(Reply::new().u64s(&counts).u32s(&sizes.map(|size| size as u32)).u32s(&[0; 7]))
            }
            opcode::MKDIR => {
                let [mode, umask] = fields.u32s()?;
                self.make(node, fields.name()?, |at, name| {
                    stat::mkdirat(at, name, masked(mode, umask))
                })
            }
            opcode::MKNOD => {
                let [mode, device, umask, _] = fields.u32s()?;
                let kind = SFlag::from_bits_truncate(mode & libc::S_IFMT);
                self.make(node, fields.name()?, |at, name| {
                    stat::mknodat(at, name, kind, masked(mode, umask), device.into())
                })
            }
            opcode::SYMLINK => {
                let (name, target) = (fields.name()?, fields.text()?);
                self.make(node, name, |at, name| unistd::symlinkat(target, at, name))
            }
            opcode::LINK => {
                let [original] = fields.u64s()?;
                let file = self.locate(original)?;
                let linked = self.make(node, fields.name()?, |at, name| {
                    unistd::linkat(AT_FDCWD, &path_of(&file), at, name, AtFlags::AT_SYMLINK_FOLLOW)
                });
                Ok(linked?.with_stale_attributes(original))
            }
            opcode::UNLINK => self.remove(node, fields, UnlinkatFlags::NoRemoveDir).map(done),
            opcode::RMDIR => self.remove(node, fields, UnlinkatFlags::RemoveDir).map(done),
            opcode::RENAME | opcode::RENAME2 => self.rename(opcode, node, fields).map(done),
            opcode::CREATE => self.create(node, fields),
            opcode::OPEN | opcode::OPENDIR => {
                let (file, [flags]) = (self.locate(node)?, fields.u32s()?);
                let file = fcntl::open(&path_of(&file), open_flags(flags), Mode::empty())?;
                let handle = lock(&self.tree).opened(node, file.into());
                // As on NFS, an open sees all that any node wrote before it.
                Ok(Reply::new().u64s(&[handle, 0]).with_stale_attributes(node))
            }
            opcode::FLUSH => {
                let (file, [_, owner]) = (self.lockable(&mut fields)?, fields.u64s()?);
                // A network file system reports some failed writes only on a close.
                let flushed = unistd::dup(&file).and_then(unistd::close);
                self.locks.closed(&file, owner).and(flushed).map(done)
            }
            opcode::RELEASE | opcode::RELEASEDIR => {
                let file = lock(&self.tree).released(node, fields.u64s::<1>()?[0]);
                let unused = file.filter(|file| !lock(&self.tree).has_open(node, file));
                unused.map_or(Ok(()), |file| self.locks.unused(&file)).map(done)
            }
            opcode::READ => contents::read(&*self.opened_as(&mut fields)?, fields),
            opcode::WRITE => contents::write(&*self.opened_as(&mut fields)?, fields),
            opcode::READDIR => contents::list(&*self.opened_as(&mut fields)?, fields),
            opcode::FALLOCATE => contents::allocate(&*self.opened_as(&mut fields)?, fields),
            opcode::FSYNC | opcode::FSYNCDIR => {
                unistd::fsync(self.opened_as(&mut fields)?).map(done)
            }
            _ => Err(Errno::ENOSYS),
        }
    }

    fn forget(&self, opcode: u32, node: u64, mut fields: Fields) -> nix::Result<()> {
        let ([count], mut tree) = (fields.u64s()?, lock(&self.tree));
        if opcode == opcode::FORGET {
            tree.forget(node, count);
        }
        while let Ok([node, lookups]) = fields.u64s() {
            tree.forget(node, lookups);
        }
        Ok(())
    }

    fn locate(&self, node: u64) -> nix::Result<Arc<File>> {
        let _names = self.names.read().unwrap_or_else(PoisonError::into_inner);
        self.walk_to(node)
    }

    /// `ESTALE` makes the guest's kernel look the whole path up again.
    fn walk_to(&self, node: u64) -> nix::Result<Arc<File>> {
        if let Some(open) = lock(&self.tree).any_handle(node) {
            return Ok(open);
        }
        let path = lock(&self.tree).path(node)?;
        let at =
            descend(&self.directory, path.iter().map(|(name, it)| (&**name, it.is_directory())))?;
        match path.last() {
            Some((_, expected)) if Identity::of(&stat::fstat(&at)?) != *expected => {
                Err(Errno::ESTALE)
            }
            _ => Ok(Arc::new(at)),
        }
    }

    fn stat(&self, file: &File) -> nix::Result<FileStat> {
        stat::fstat(file).map(|file| self.as_shown(file))
    }

    /// The guest sees one device, so inodes of different host devices must be kept distinct.
    fn as_shown(&self, mut file: FileStat) -> FileStat {
        let own = self.device.get_or_init(|| stat::stat(&self.directory).map_or(0, |it| it.st_dev));
        file.st_ino ^= (file.st_dev ^ own).reverse_bits();
        file
    }

    /// Applies `change` to a name in a directory, and replies with the file that has the name then.
    fn make(
        &self,
        parent: u64,
        name: &OsStr,
        change: impl FnOnce(&File, &OsStr) -> nix::Result<()>,
    ) -> nix::Result<Reply> {
        let directory = self.locate(parent)?;
        change(&directory, name)?;
        let file = stat::fstatat(&directory, name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
        let node = lock(&self.tree).found((parent, name.into()), Identity::of(&file))?;
        Ok(Reply::entry(node, &self.as_shown(file)))
    }

    fn create(&self, parent: u64, mut fields: Fields) -> nix::Result<Reply> {
        let ([flags, mode, umask, _], name) = (fields.u32s()?, fields.name()?);
        let flags = open_flags(flags) | OFlag::O_CREAT | OFlag::O_NOFOLLOW;
        let opened = fcntl::openat(self.locate(parent)?, name, flags, masked(mode, umask))?;
        let file = stat::fstat(&opened)?;
        let shown = self.as_shown(file);
        let mut tree = lock(&self.tree);
        let node = tree.found((parent, name.into()), Identity::of(&file))?;
        Ok(Reply::entry(node, &shown).u64s(&[tree.opened(node, opened.into()), 0]))
    }

    fn remove(&self, parent: u64, mut fields: Fields, kind: UnlinkatFlags) -> nix::Result<()> {
        let name = fields.name()?;
        unistd::unlinkat(self.locate(parent)?, name, kind)?;
        lock(&self.tree).unname(&(parent, name.into()));
        Ok(())
    }

    fn rename(&self, opcode: u32, from: u64, mut fields: Fields) -> nix::Result<()> {
        let [to] = fields.u64s()?;
        let [flags, _] = if opcode == opcode::RENAME2 { fields.u32s()? } else { [0; 2] };
        let flags = RenameFlags::from_bits(flags).ok_or(Errno::EINVAL)?;
        let (old, new) = (fields.name()?, fields.name()?);
        let _names = self.names.write().unwrap_or_else(PoisonError::into_inner);
        fcntl::renameat2(self.walk_to(from)?, old, self.walk_to(to)?, new, flags)?;
        let (old, new, mut tree) = ((from, old.into()), (to, new.into()), lock(&self.tree));
        let (moved, displaced) = (tree.unname(&old), tree.unname(&new));
        let swapped = displaced.filter(|_| flags.contains(RenameFlags::RENAME_EXCHANGE));
        for (node, entry) in moved.zip(Some(new)).into_iter().chain(swapped.zip(Some(old))) {
            tree.name(node, entry);
        }
        Ok(())
    }
}

/// Follows names, each with whether it is a directory's, and no link among them.
pub(super) fn descend<'a>(
    top: &Path,
    names: impl Iterator<Item = (&'a OsStr, bool)>,
) -> nix::Result<File> {
    let mut at = fcntl::open(top, OFlag::O_PATH | OFlag::O_DIRECTORY, Mode::empty())?;
    for (name, is_directory) in names {
        let mut flags = OFlag::O_PATH | OFlag::O_NOFOLLOW;
        // This is what triggers an automount.
        flags.set(OFlag::O_DIRECTORY, is_directory);
        at = fcntl::openat(&at, name, flags, Mode::empty()).map_err(|errno| match errno {
            Errno::ENOENT | Errno::ENOTDIR => Errno::ESTALE,
            errno => errno,
        })?;
    }
    Ok(at.into())
}

/// The host's kernel applies the umask, since it knows whether a default ACL overrides it.
fn masked(mode: u32, umask: u32) -> Mode {
    stat::umask(Mode::from_bits_truncate(umask));
    Mode::from_bits_truncate(mode)
}

/// Without `O_NONBLOCK`, opening a named pipe could take a thread for ever.
pub(super) fn open_flags(flags: u32) -> OFlag {
    let passed = OFlag::O_ACCMODE | OFlag::O_APPEND | OFlag::O_TRUNC | OFlag::O_EXCL;
    OFlag::from_bits_truncate(flags.cast_signed()) & passed | OFlag::O_NONBLOCK | OFlag::O_NOCTTY
}
