//! The disk that brings the scheduler's key. No byte of a key enters this process, whose memory is
//! saved with the VM. The kernel drops its copy when the disk is closed, and free pages are cleared
//! before the VM is pooled.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use topcluster_protocol::guest::KEY_DISK_SERIAL;

use super::attached;

nix::ioctl_none!(flush_buffers, 0x12, 97);

fn open() -> io::Result<File> {
    let absent = || io::Error::new(io::ErrorKind::NotFound, "there is no key disk");
    File::open(attached::disk(KEY_DISK_SERIAL)?.ok_or_else(absent)?)
}

pub(super) fn copy(offset: u64, length: u64, target: &File) -> io::Result<()> {
    let disk = open()?;
    let mut offset = offset.cast_signed();
    // SAFETY: both descriptors are open, and `offset` outlives the call.
    let sent = unsafe {
        libc::sendfile(target.as_raw_fd(), disk.as_raw_fd(), &raw mut offset, length as usize)
    };
    match Errno::result(sent)? as u64 == length {
        true => Ok(()),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// Each processor caches the last few pages that it touched, including those of a dead munged.
/// Flushing a disk that has cached data drains those caches.
pub(super) fn release_pages() -> io::Result<()> {
    let mut disk = match open() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        disk => disk?,
    };
    // The last byte never belongs to a key.
    io::Seek::seek(&mut disk, io::SeekFrom::End(-1))?;
    disk.read_exact(&mut [0])?;
    // SAFETY: the request takes no argument.
    Ok(unsafe { flush_buffers(disk.as_raw_fd()) }.map(drop)?)
}
