//! Takes the requests of the guest's kernel, and refuses, answers or sends each.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::MsgFlags;

use super::bulk::{LARGE_BYTES, MSG_MORE, MSG_ZEROCOPY};
use super::line::Line;
use super::replies::deliver;
use super::scheduling;
use super::shortcuts::Way;
use super::wire::{DATA_BYTES, Fields, HEADER_BYTES, MESSAGE_BYTES, Reply, hint, opcode};
use crate::sync::lock;

const READ_AHEAD_KIB: &str = "4096";

/// The job's owner, for whom the directories are mounted.
#[derive(Clone, Copy)]
pub(crate) struct Holder {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// The job is root here, so every user of the guest acts as the owner.
    pub(crate) is_root: bool,
}

/// Gives each line a thread once it is used, and returns when all have been unmounted.
pub(super) fn forward_all(mut unused: Vec<Arc<Line>>, owner: Holder) {
    thread::scope(|scope| {
        while !unused.is_empty() {
            let devices = unused.iter().map(|it| PollFd::new(it.device.as_fd(), PollFlags::POLLIN));
            let mut devices = Vec::from_iter(devices);
            if poll(&mut devices, PollTimeout::NONE) == Err(Errno::EINTR) {
                continue;
            }
            let events = Vec::from_iter(devices.iter().map(PollFd::revents));
            let happened = |it: &Option<PollFlags>| *it != Some(PollFlags::empty());
            let place = events.iter().position(happened).unwrap_or(0);
            let line = unused.swap_remove(place);
            if events[place].is_some_and(|events| events.contains(PollFlags::POLLERR)) {
                continue;
            }
            let served = line.clone();
            let spawned =
                thread::Builder::new().spawn_scoped(scope, move || forward(&served, owner));
            if let Err(error) = spawned {
                line.report_lost(&error);
            }
        }
    });
}

fn forward(line: &Arc<Line>, owner: Holder) {
    scheduling::wait_for_the_waker();
    let (mut buffer, mut spare) = (vec![0; MESSAGE_BYTES], vec![0; MESSAGE_BYTES]);
    // The socket has the spare buffer until this request is answered.
    let (mut lent_for, mut is_tuned) = (0, false);
    while let Ok(length) = next_request(&line.device, &mut buffer) {
        let (request, mut flags) = (&mut buffer[..length], MsgFlags::empty());
        let mut fields = Fields(request);
        let Ok(header) = fields.header() else { break };
        // Installations run as root, and must neither depend on these files nor harm them.
        if !owner.is_root
            && header.uid != owner.uid
            && !opcode::NEED_NO_RIGHTS.contains(&header.opcode)
        {
            deliver(&line.device, &Reply::to(header.unique, Err(Errno::EACCES)));
            continue;
        }
        // A file keeps the setting that it was opened under.
        let opens = matches!(header.opcode, opcode::OPEN | opcode::CREATE);
        if opens && !std::mem::replace(&mut is_tuned, true) {
            read_further_ahead(&line.directory);
        }
        let mut shortcuts = lock(&line.shortcuts);
        let (way, forgets) = (shortcuts.way_of(&header, fields), shortcuts.take_forgets());
        if length >= LARGE_BYTES && header.opcode == opcode::WRITE {
            flags.set(MSG_ZEROCOPY, !shortcuts.is_unanswered(lent_for));
        }
        drop(shortcuts);
        forgets.inspect(|forgets| line.send(forgets, MSG_MORE));
        match way {
            Way::Answer(reply) => deliver(&line.device, &reply),
            // It leaves with the next request, or after the socket's 200 ms.
            Way::Mention(reply) => {
                hint::give(request, hint::NO_REPLY);
                line.send(request, MSG_MORE);
                reply.inspect(|reply| deliver(&line.device, reply));
            }
            Way::Send(hints) => {
                hint::give(request, hints);
                if owner.is_root && header.opcode == opcode::SETATTR {
                    keep_owner(request);
                }
                line.send(request, flags);
            }
        }
        if flags.contains(MSG_ZEROCOPY) {
            std::mem::swap(&mut buffer, &mut spare);
            lent_for = header.unique;
        }
    }
    line.close();
}

fn next_request(mut device: &File, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match device.read(buffer) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) => {}
            read => return read,
        }
    }
}

/// As root, `tar` and `cp -a` give files away, and fail if they cannot. The files stay the owner's.
fn keep_owner(setattr: &mut [u8]) {
    const UID_AND_GID: u8 = 0b110;
    setattr.get_mut(HEADER_BYTES).into_iter().for_each(|given| *given &= !UID_AND_GID);
}

fn read_further_ahead(directory: &Path) {
    if let Some(device) = device_of(directory) {
        let _ = fs::write(format!("/sys/class/bdi/{device}/read_ahead_kb"), READ_AHEAD_KIB);
    }
}

/// Returns `MAJOR:MINOR`. A `stat` would deadlock, since this thread would have to forward it.
fn device_of(directory: &Path) -> Option<String> {
    let mounts = fs::read_to_string("/proc/self/mountinfo").ok()?;
    let wanted = directory.to_str()?.replace(' ', "\\040");
    let mut mounts = mounts.lines().rev().map(|line| Vec::from_iter(line.split(' ')));
    mounts.find(|fields| fields.get(4) == Some(&&*wanted)).map(|fields| fields[2].into())
}

/// Answers the request that the kernel makes as part of a mount.
pub(super) fn negotiate(device: &File) -> io::Result<()> {
    // ASYNC_READ, POSIX_LOCKS, ATOMIC_O_TRUNC, BIG_WRITES, DONT_MASK, FLOCK_LOCKS, AUTO_INVAL_DATA,
    // DO_READDIRPLUS, ASYNC_DIO, PARALLEL_DIROPS, HANDLE_KILLPRIV, MAX_PAGES and CACHE_SYMLINKS.
    const FEATURES: [u32; 13] = [0, 1, 3, 5, 6, 10, 12, 13, 15, 18, 19, 22, 23];
    const IN_BACKGROUND: u32 = 64;
    const LEAST_BUFFER_BYTES: usize = 8192;
    let mut buffer = [0; LEAST_BUFFER_BYTES];
    let length = next_request(device, &mut buffer)?;
    let mut fields = Fields(&buffer[..length]);
    let header = fields.header()?;
    let (opcode::INIT, [7, minor @ (17..), _, offered]) = (header.opcode, fields.u32s()?) else {
        return Err(io::Error::other("the kernel's FUSE is older than that of Linux 3.1"));
    };
    let features = FEATURES.iter().fold(0, |all, bit| all | 1 << bit) & offered;
    let queue = IN_BACKGROUND | (IN_BACKGROUND * 3 / 4) << 16;
    let reply = Reply::new().u32s(&[7, minor.min(31), u32::MAX, features, queue, DATA_BYTES]);
    let reply = if minor < 23 { reply } else { reply.u32s(&[1, DATA_BYTES / 4096]).u32s(&[0; 8]) };
    deliver(device, &Reply::to(header.unique, Ok(reply)));
    Ok(())
}
