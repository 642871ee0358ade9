//! Moves large messages between the guest's FUSE device and its socket without copying them again.
//! Where a kernel cannot, they are copied.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::socket::{self, MsgFlags};

/// Below this, a copy is cheaper.
pub(super) const LARGE_BYTES: usize = 32 << 10;
/// A pipe has a slot for each 4 KiB of this, and each packet takes at least one.
const PIPE_BYTES: i32 = 4 << 20;
const SO_ZEROCOPY: i32 = 60;
pub(super) const MSG_ZEROCOPY: MsgFlags = MsgFlags::from_bits_retain(libc::MSG_ZEROCOPY);
pub(super) const MSG_MORE: MsgFlags = MsgFlags::from_bits_retain(libc::MSG_MORE);

/// Without this, a socket ignores `MSG_ZEROCOPY`.
pub(super) fn allow_lending(host: &TcpStream) {
    let (on, level) = (1_i32, libc::SOL_SOCKET);
    // SAFETY: the option's value is an `int` that outlives the call. nix lacks the option.
    unsafe { libc::setsockopt(host.as_raw_fd(), level, SO_ZEROCOPY, (&raw const on).cast(), 4) };
}

/// With `MSG_ZEROCOPY`, the bytes must stay as they are until the host has answered them.
pub(super) fn send(host: &TcpStream, mut bytes: &[u8], mut flags: MsgFlags) -> nix::Result<()> {
    while !bytes.is_empty() {
        match socket::send(host.as_raw_fd(), bytes, flags | MsgFlags::MSG_NOSIGNAL) {
            Ok(sent) => bytes = &bytes[sent..],
            Err(Errno::EINTR) => {}
            // The kernel's notes of finished sends have used up their room.
            Err(Errno::ENOBUFS) if flags.contains(MSG_ZEROCOPY) => {
                while socket::recv(host.as_raw_fd(), &mut [], MsgFlags::MSG_ERRQUEUE).is_ok() {}
                flags.remove(MSG_ZEROCOPY);
            }
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

/// Waits for a socket, but not for room in a pipe.
fn splice(from: &impl AsRawFd, to: &impl AsRawFd, length: usize) -> nix::Result<usize> {
    let (from, to, no_offset) = (from.as_raw_fd(), to.as_raw_fd(), std::ptr::null_mut());
    // SAFETY: the call is given no memory.
    let count =
        unsafe { libc::splice(from, no_offset, to, no_offset, length, libc::SPLICE_F_NONBLOCK) };
    Errno::result(count).map(isize::cast_unsigned)
}

/// Holds a reply, as the packets that brought it, until it is whole.
pub(super) struct Pipe {
    exit: PipeReader,
    entrance: PipeWriter,
}

impl Pipe {
    pub(super) fn new() -> io::Result<Self> {
        let (exit, entrance) = io::pipe()?;
        // With a smaller pipe, more replies are copied.
        let _ = fcntl(&entrance, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
        Ok(Self { exit, entrance })
    }

    /// Passes a message of `length` bytes, of which the few in `head` have been read already.
    pub(super) fn pass(
        &self,
        (head, length): (&[u8], usize),
        mut host: &TcpStream,
        mut device: &File,
    ) -> io::Result<()> {
        let mut held = head.len();
        (&self.entrance).write_all(head)?;
        while held < length
            && let Ok(count @ 1..) = splice(host, &self.entrance, length - held)
        {
            held += count;
        }
        // A device that refuses a reply has still taken it from the pipe.
        if held == length && (splice(&self.exit, device, length).is_ok() || self.is_empty()) {
            return Ok(());
        }
        let mut message = vec![0; length];
        (&self.exit).read_exact(&mut message[..held])?;
        host.read_exact(&mut message[held..])?;
        let _ = device.write(&message);
        Ok(())
    }

    fn is_empty(&self) -> bool {
        let mut count = 0_i32;
        // SAFETY: the kernel writes one `int`.
        unsafe { libc::ioctl(self.exit.as_raw_fd(), libc::FIONREAD, &raw mut count) };
        count == 0
    }
}
