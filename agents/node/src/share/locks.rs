//! `flock` and `fcntl` locks, taken on the host so that other nodes and jobs see them.
//!
//! The host sees all of a guest's processes as this one process. So each owner of `fcntl` locks
//! gets its own open file description, and its locks are taken as OFD locks on that.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::stat::{Mode, fstat};

use super::contents::path_of;
use super::tree::Identity;
use super::wire::{Fields, Reply};
use crate::sync::lock;

/// A call that blocks could not be interrupted, so a waiter tries again after these pauses.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
const MOST_WAITERS: usize = 1024;
const END_OF_FILE: u64 = i64::MAX.cast_unsigned();

#[derive(Default)]
pub(super) struct Locks {
    descriptions: Mutex<HashMap<(Identity, u64), Arc<File>>>,
    waiting: Mutex<HashSet<u64>>,
}

pub(super) struct Request {
    unique: u64,
    file: Arc<File>,
    range: libc::flock,
    is_flock: bool,
}

impl Locks {
    /// `fields` follow the handle by which `file` is open.
    pub(super) fn request(
        &self,
        unique: u64,
        file: Arc<File>,
        mut fields: Fields,
    ) -> nix::Result<Request> {
        let ([owner, start, end], [kind, _, flags]) = (fields.u64s()?, fields.u32s()?);
        let length = if end >= END_OF_FILE { 0 } else { (end + 1).saturating_sub(start) };
        let range = libc::flock {
            l_type: kind as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: start.cast_signed(),
            l_len: length.cast_signed(),
            l_pid: 0,
        };
        let is_flock = flags & 1 != 0;
        let file = if is_flock { file } else { self.description(&file, owner)? };
        Ok(Request { unique, file, range, is_flock })
    }

    fn description(&self, file: &File, owner: u64) -> nix::Result<Arc<File>> {
        let key = (Identity::of(&fstat(file)?), owner);
        if let Some(known) = lock(&self.descriptions).get(&key) {
            return Ok(known.clone());
        }
        // The owner may go on to lock through a handle that it opened for writing.
        let reopen = |mode| open(&path_of(file), mode | OFlag::O_NONBLOCK, Mode::empty());
        let description = reopen(OFlag::O_RDWR).or_else(|_| {
            reopen(OFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GETFL)?) & OFlag::O_ACCMODE)
        })?;
        Ok(lock(&self.descriptions).entry(key).or_insert(Arc::new(description.into())).clone())
    }

    /// Closing any descriptor of a file gives up all of the owner's `fcntl` locks on it.
    pub(super) fn closed(&self, file: &File, owner: u64) -> nix::Result<()> {
        if !lock(&self.descriptions).is_empty() {
            let key = (Identity::of(&fstat(file)?), owner);
            let _description = lock(&self.descriptions).remove(&key);
        }
        Ok(())
    }

    /// No process has the file open any more. This ends locks whose owner was an open file.
    pub(super) fn unused(&self, file: &File) -> nix::Result<()> {
        if !lock(&self.descriptions).is_empty() {
            let unused = Identity::of(&fstat(file)?);
            lock(&self.descriptions).retain(|(identity, _), _| *identity != unused);
        }
        Ok(())
    }

    pub(super) fn enqueue(&self, request: &Request) -> nix::Result<()> {
        let mut waiting = lock(&self.waiting);
        if waiting.len() >= MOST_WAITERS {
            return Err(Errno::ENOLCK);
        }
        waiting.insert(request.unique);
        Ok(())
    }

    pub(super) fn wait(&self, request: &Request) -> Vec<u8> {
        let mut pause = FIRST_PAUSE;
        let outcome = loop {
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
            if !lock(&self.waiting).contains(&request.unique) {
                break Err(Errno::EINTR);
            }
            match request.try_lock() {
                Err(Errno::EAGAIN) => {}
                outcome => break outcome,
            }
        };
        self.interrupt(request.unique);
        Reply::to(request.unique, outcome.map(|()| Reply::new()))
    }

    pub(super) fn interrupt(&self, unique: u64) -> bool {
        lock(&self.waiting).remove(&unique)
    }

    pub(super) fn interrupt_all(&self) {
        lock(&self.waiting).clear();
    }
}

impl Request {
    pub(super) fn try_lock(&self) -> nix::Result<()> {
        if !self.is_flock {
            return fcntl(&self.file, FcntlArg::F_OFD_SETLK(&self.range)).map(drop);
        }
        let operation = match self.range.l_type.into() {
            libc::F_RDLCK => libc::LOCK_SH,
            libc::F_WRLCK => libc::LOCK_EX,
            _ => libc::LOCK_UN,
        };
        // SAFETY: the descriptor is open. nix's `Flock` would unlock it again when dropped.
        Errno::result(unsafe { libc::flock(self.file.as_raw_fd(), operation | libc::LOCK_NB) })
            .map(drop)
    }

    pub(super) fn obstacle(mut self) -> nix::Result<Reply> {
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut self.range))?;
        let [start, length] = [self.range.l_start, self.range.l_len].map(i64::cast_unsigned);
        let end = if length == 0 { END_OF_FILE } else { start + length - 1 };
        Ok(Reply::new().u64s(&[start, end]).u32s(&[self.range.l_type as u32, 0]))
    }
}
