//! A file that a guest has open, in terms by which a server on another host can open and lock it
//! again. If it is no longer the same file, the guest's handles go stale.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::stat::{Mode, fstat};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::contents::path_of;
use super::locks;
use super::operations::{descend, open_flags};
use super::tree::Identity;
use super::wire::is_name;

/// Another process may have taken one of the job's locks for a moment.
const LOCK_TRIES: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Role {
    Handle(u64),
    /// It bears this owner's `fcntl` locks.
    Locks(u64),
    /// A handle whose file has been rewritten. It keeps only its locks.
    Stale(u64),
}

#[derive(Serialize, Deserialize)]
pub(super) struct OpenFile {
    identity: Identity,
    /// Below the shared directory. Absent if the file has been moved out of that.
    path: Option<OsString>,
    /// The file has lost its name, so the checkpoint has a copy, with this digest.
    copy: Option<String>,
    length: u64,
    modified: (i64, i64),
    /// File systems give the number of a removed file to the next.
    born: Option<SystemTime>,
    descriptions: Vec<Description>,
}

#[derive(Serialize, Deserialize)]
struct Description {
    role: Role,
    flags: u32,
    locks: Vec<Lock>,
}

#[derive(Serialize, Deserialize)]
struct Lock {
    is_flock: bool,
    kind: i32,
    start: u64,
    end: u64,
}

impl OpenFile {
    /// `opened` are all of one file's descriptions. `copy` is where its contents may be kept.
    pub(super) fn save(opened: &[(Role, Arc<File>)], top: &Path, copy: &Path) -> io::Result<Self> {
        let describe = |(role, file): &(Role, Arc<File>)| {
            let flags = fcntl(file, FcntlArg::F_GETFL)?;
            // The checkpoint must not outlast what the job has written.
            if flags & libc::O_ACCMODE != libc::O_RDONLY {
                file.sync_data()?;
            }
            Ok(Description { role: *role, flags: flags.cast_unsigned(), locks: locks_of(file)? })
        };
        let descriptions = opened.iter().map(describe).collect::<io::Result<_>>()?;
        let (_, file) = opened.first().ok_or(io::ErrorKind::NotFound)?;
        let (found, path) = (file.metadata()?, fs::read_link(path_of(file))?);
        let is_there = path.symlink_metadata().is_ok_and(|named| named.ino() == found.ino());
        // NFS hides a removed file under such a name until it is closed.
        let is_hidden = path.file_name().is_some_and(|name| name.as_bytes().starts_with(b".nfs"));
        // What the job wrote to a copy would never reach a file that has another name.
        let is_unlinked = found.is_file() && (is_hidden || !is_there && found.nlink() == 0);
        Ok(Self {
            identity: Identity::of(&fstat(file)?),
            path: path.strip_prefix(top).ok().map(Into::into),
            copy: is_unlinked.then(|| keep(file, copy)).transpose()?,
            length: found.len(),
            modified: (found.mtime(), found.mtime_nsec()),
            born: found.created().ok(),
            descriptions,
        })
    }

    /// Gives the descriptions, unless the file is gone. It fails if the checkpoint is damaged or a lock is taken.
    pub(super) fn restore(
        &self,
        top: &Path,
        copy: &Path,
        still_since: Option<SystemTime>,
    ) -> io::Result<Vec<(Role, File)>> {
        let path = self.path.as_ref().map(Path::new).filter(|path| path.iter().all(is_name));
        let follow = |path: &Path, is_directory| {
            let last = path.iter().count();
            descend(top, (1..).zip(path).map(|(depth, name)| (name, is_directory || depth < last)))
                .ok()
        };
        let file = match &self.copy {
            Some(digest) => {
                let directory = path.and_then(|path| follow(path.parent()?, true));
                Some(bring_back(copy, digest, directory.as_ref())?)
            }
            None => path.and_then(|path| follow(path, self.identity.is_directory())),
        };
        let Some((found, file)) = file.and_then(|file| Some((file.metadata().ok()?, file))) else {
            return Ok(Vec::new());
        };
        let is_same = fstat(&file).is_ok_and(|it| Identity::of(&it).is_anywhere(self.identity))
            && self.born.zip(found.created().ok()).is_none_or(|(then, now)| then == now);
        if !is_same && self.copy.is_none() {
            return Ok(Vec::new());
        }
        let is_rewritten = self.copy.is_none()
            && still_since.is_some_and(|since| self.was_written_after(since, &found));
        // Others may change a log, which its description cannot read.
        let appends = |it: &Description| {
            it.flags.cast_signed() & (libc::O_ACCMODE | libc::O_APPEND)
                == libc::O_WRONLY | libc::O_APPEND
        };
        let role = |it: &Description| match it.role {
            Role::Handle(handle) if is_rewritten && !appends(it) => Role::Stale(handle),
            role => role,
        };
        let all = self.descriptions.iter().map(|it| Ok((role(it), it.reopen(&file, &found)?)));
        match all.collect::<nix::Result<_>>() {
            Err(Errno::EAGAIN) => Err(io::Error::other(format!(
                "another process has locked {}",
                path.unwrap_or(top).display()
            ))),
            // A program that has lost a lock must not go on using the file through another handle.
            all => Ok(all.unwrap_or_default()),
        }
    }

    /// The job's other VMs may have written to the file until the last of them stopped.
    fn was_written_after(&self, since: SystemTime, found: &Metadata) -> bool {
        let changed =
            Duration::new(found.ctime().max(0).cast_unsigned(), found.ctime_nsec() as u32);
        let differs =
            (found.len(), (found.mtime(), found.mtime_nsec())) != (self.length, self.modified);
        // Each user of a lock file may empty it.
        let stays_empty = found.len() == 0 && self.length == 0;
        found.is_file() && differs && !stays_empty && UNIX_EPOCH + changed > since
    }
}

impl Description {
    fn reopen(&self, file: &File, found: &Metadata) -> nix::Result<File> {
        let (path, flags) =
            (path_of(file), open_flags(self.flags) - OFlag::O_TRUNC - OFlag::O_EXCL);
        let with_mode = |mode| fs::set_permissions(&path, Permissions::from_mode(mode));
        let opened = match open(&path, flags, Mode::empty()) {
            // A program may write to a file that it has created as read-only.
            Err(Errno::EACCES) if with_mode(found.mode() | 0o600).is_ok() => {
                let opened = open(&path, flags, Mode::empty());
                let _ = with_mode(found.mode());
                opened
            }
            opened => opened,
        };
        let opened = File::from(opened?);
        for Lock { is_flock, kind, start, end } in &self.locks {
            let try_lock =
                || locks::try_lock(&opened, &locks::range(*kind, *start, *end), *is_flock);
            for _ in (0..LOCK_TRIES).take_while(|_| try_lock() == Err(Errno::EAGAIN)) {
                std::thread::sleep(LOCK_PAUSE);
            }
            try_lock()?;
        }
        Ok(opened)
    }
}

/// The kernel lists them as `lock: 1: OFDLCK ADVISORY WRITE -1 08:01:12 0 EOF`.
fn locks_of(file: &File) -> io::Result<Vec<Lock>> {
    let state = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd()))?;
    let read = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        ["lock:", _, class @ ("FLOCK" | "OFDLCK"), _, kind, .., start, end] => Some(Lock {
            is_flock: class == "FLOCK",
            kind: if kind == "READ" { libc::F_RDLCK } else { libc::F_WRLCK },
            start: start.parse().ok()?,
            end: end.parse().unwrap_or(u64::MAX),
        }),
        _ => None,
    };
    Ok(state.lines().filter_map(read).collect())
}

/// Creates one of a checkpoint's files.
pub(super) fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

fn copy_with_digest(from: &Path, to: &mut File) -> io::Result<String> {
    io::copy(&mut File::open(from)?, to)?;
    to.rewind()?;
    let mut digest = Sha256::new();
    io::copy(to, &mut digest).map(|_| hex::encode(digest.finalize()))
}

fn keep(file: &File, copy: &Path) -> io::Result<String> {
    let mut copy = create(copy)?;
    let digest = copy_with_digest(&path_of(file), &mut copy)?;
    copy.sync_all().and(Ok(digest))
}

/// The job gets a copy of the copy, which must stay as it is for as long as the checkpoint does.
fn bring_back(copy: &Path, digest: &str, directory: Option<&File>) -> io::Result<File> {
    let at_home = directory.and_then(|directory| tempfile::tempfile_in(path_of(directory)).ok());
    let mut file = at_home.map_or_else(|| tempfile::tempfile_in(copy.with_file_name("")), Ok)?;
    match copy_with_digest(copy, &mut file)? == digest {
        true => Ok(file),
        false => Err(io::Error::other("the copy of a removed file has been changed")),
    }
}
