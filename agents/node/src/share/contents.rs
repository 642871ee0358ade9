//! The requests that concern one file, once it has been found. Those for an open file get the
//! fields that follow its handle.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{self, AT_FDCWD, FallocateFlags};
use nix::sys::stat::{self, Mode, UtimensatFlags};
use nix::sys::time::TimeSpec;
use nix::unistd::{self, Whence};

use super::wire::{DATA_BYTES, Fields, Reply};

fn extent(fields: &mut Fields) -> nix::Result<(u64, usize)> {
    let ([offset], [size, ..]) = (fields.u64s()?, fields.u32s::<6>()?);
    if size <= DATA_BYTES { Ok((offset, size as usize)) } else { Err(Errno::EINVAL) }
}

/// To the guest, a short read is the end of the file.
pub(super) fn read(file: &File, mut fields: Fields) -> nix::Result<Reply> {
    let (mut offset, size) = extent(&mut fields)?;
    let mut reply = Reply::new();
    let mut end = reply.bytes.len();
    reply.bytes.resize(end + size, 0);
    while end < reply.bytes.len()
        && let count @ 1.. = file.read_at(&mut reply.bytes[end..], offset).map_err(errno_of)?
    {
        (end, offset) = (end + count, offset + count as u64);
    }
    reply.bytes.truncate(end);
    Ok(reply)
}

pub(super) fn write(file: &File, mut fields: Fields) -> nix::Result<Reply> {
    let (offset, size) = extent(&mut fields)?;
    let written = file.write_at(fields.bytes(size)?, offset).map_err(errno_of)?;
    Ok(Reply::new().u32s(&[written as u32, 0]))
}

fn errno_of(error: std::io::Error) -> Errno {
    error.try_into().unwrap_or(Errno::EIO)
}

pub(super) fn allocate(file: &File, mut fields: Fields) -> nix::Result<Reply> {
    let ([offset, length], [mode]) = (fields.u64s()?.map(u64::cast_signed), fields.u32s()?);
    let mode = FallocateFlags::from_bits(mode.cast_signed()).ok_or(Errno::EOPNOTSUPP)?;
    fcntl::fallocate(file, mode, offset, length).map(|()| Reply::new())
}

/// The guest's kernel reads one open directory with one request at a time.
pub(super) fn list(directory: &File, mut fields: Fields) -> nix::Result<Reply> {
    let (offset, size) = extent(&mut fields)?;
    unistd::lseek(directory, offset.cast_signed(), Whence::SeekSet)?;
    let mut buffer = vec![0_u8; size];
    // SAFETY: the kernel writes at most `size` bytes. `readdir` would hide the offsets.
    let length = Errno::result(unsafe {
        libc::syscall(libc::SYS_getdents64, directory.as_raw_fd(), buffer.as_mut_ptr(), size)
    })?;
    let (mut entries, mut reply) = (Fields(&buffer[..length as usize]), Reply::new());
    let room = reply.bytes.len() + size;
    while let (Ok(numbers), Ok(&[low, high, kind])) = (entries.u64s::<2>(), entries.bytes(3)) {
        let rest = usize::from(u16::from_le_bytes([low, high])).saturating_sub(19);
        let name = Fields(entries.bytes(rest)?).text()?.as_encoded_bytes();
        let end = (reply.bytes.len() + 24 + name.len()).next_multiple_of(8);
        if end > room {
            break;
        }
        reply = reply.u64s(&numbers).u32s(&[name.len() as u32, kind.into()]);
        reply.bytes.extend(name);
        reply.bytes.resize(end, 0);
    }
    Ok(reply)
}

pub(super) fn set_attributes(
    file: &File,
    mut fields: Fields,
    opened_as: impl FnOnce(u64) -> nix::Result<Arc<File>>,
) -> nix::Result<()> {
    let [given, _] = fields.u32s()?;
    let [handle, size, _, atime, mtime, _] = fields.u64s()?;
    let [atime_nsec, mtime_nsec, _, mode, _, uid, gid] = fields.u32s()?;
    let has = |bit: usize| given & 1 << bit != 0;
    let [has_mode, has_uid, has_gid, has_size] = [0, 1, 2, 3].map(has);
    let [has_atime, has_mtime, has_handle, atime_now, mtime_now] = [4, 5, 6, 7, 8].map(has);
    let path = path_of(file);
    if has_uid || has_gid {
        unistd::chown(&path, has_uid.then_some(uid.into()), has_gid.then_some(gid.into()))?;
    }
    if has_mode {
        let mode = Mode::from_bits_truncate(mode);
        stat::fchmodat(AT_FDCWD, &path, mode, stat::FchmodatFlags::FollowSymlink)?;
    }
    if has_size && has_handle {
        unistd::ftruncate(opened_as(handle)?, size.cast_signed())?;
    } else if has_size {
        unistd::truncate(&path, size.cast_signed())?;
    }
    if has_atime || has_mtime {
        let time = |is_given, is_now, seconds: u64, nanoseconds: u32| match (is_given, is_now) {
            (false, _) => TimeSpec::UTIME_OMIT,
            (true, true) => TimeSpec::UTIME_NOW,
            (true, false) => TimeSpec::new(seconds.cast_signed(), nanoseconds.into()),
        };
        let atime = time(has_atime, atime_now, atime, atime_nsec);
        let mtime = time(has_mtime, mtime_now, mtime, mtime_nsec);
        stat::utimensat(AT_FDCWD, &path, &atime, &mtime, UtimensatFlags::FollowSymlink)?;
    }
    Ok(())
}

/// Leads to the file itself, even if that is a symbolic link or has lost its name.
pub(super) fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
