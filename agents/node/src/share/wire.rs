//! FUSE's messages, as `linux/fuse.h` lays them out from protocol 7.17 on.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use bytes::{Buf, BufMut};
use nix::errno::Errno;
use nix::sys::stat::FileStat;

pub(super) const DATA_BYTES: u32 = 1 << 20;
pub(super) const MESSAGE_BYTES: usize = DATA_BYTES as usize + 8192;
const REPLY_HEADER_BYTES: usize = 16;
/// How long the guest may go on believing a name or a file's attributes.
const VALID_SECONDS: u64 = 1;

pub(super) mod opcode {
    pub(crate) const LOOKUP: u32 = 1;
    pub(crate) const FORGET: u32 = 2;
    pub(crate) const GETATTR: u32 = 3;
    pub(crate) const SETATTR: u32 = 4;
    pub(crate) const READLINK: u32 = 5;
    pub(crate) const SYMLINK: u32 = 6;
    pub(crate) const MKNOD: u32 = 8;
    pub(crate) const MKDIR: u32 = 9;
    pub(crate) const UNLINK: u32 = 10;
    pub(crate) const RMDIR: u32 = 11;
    pub(crate) const RENAME: u32 = 12;
    pub(crate) const LINK: u32 = 13;
    pub(crate) const OPEN: u32 = 14;
    pub(crate) const READ: u32 = 15;
    pub(crate) const WRITE: u32 = 16;
    pub(crate) const STATFS: u32 = 17;
    pub(crate) const RELEASE: u32 = 18;
    pub(crate) const FSYNC: u32 = 20;
    pub(crate) const FLUSH: u32 = 25;
    pub(crate) const INIT: u32 = 26;
    pub(crate) const OPENDIR: u32 = 27;
    pub(crate) const READDIR: u32 = 28;
    pub(crate) const RELEASEDIR: u32 = 29;
    pub(crate) const FSYNCDIR: u32 = 30;
    pub(crate) const GETLK: u32 = 31;
    pub(crate) const SETLK: u32 = 32;
    pub(crate) const SETLKW: u32 = 33;
    pub(crate) const ACCESS: u32 = 34;
    pub(crate) const CREATE: u32 = 35;
    pub(crate) const INTERRUPT: u32 = 36;
    pub(crate) const BATCH_FORGET: u32 = 42;
    pub(crate) const FALLOCATE: u32 = 43;
    pub(crate) const RENAME2: u32 = 45;

    /// These two are our own. `DRAIN` is answered once all earlier requests are, apart from those
    /// that wait for locks, and then nothing changes or is sent until `GO_ON`, which has no reply.
    pub(crate) const DRAIN: u32 = 1 << 16;
    pub(crate) const GO_ON: u32 = DRAIN + 1;

    /// These follow from an allowed request, and the kernel may send them in its own name.
    pub(crate) const NEED_NO_RIGHTS: [u32; 10] =
        [FORGET, BATCH_FORGET, INTERRUPT, READ, WRITE, FSYNC, FLUSH, SETLK, RELEASE, RELEASEDIR];
}

pub(super) struct Header {
    pub(super) opcode: u32,
    pub(super) unique: u64,
    pub(super) node: u64,
    pub(super) uid: u32,
}

/// The kernel gives no request this number.
pub(super) const OWN_UNIQUE: u64 = u64::MAX;

/// A request that has only a header.
pub(super) fn own_request(opcode: u32) -> Vec<u8> {
    [&40_u32.to_le_bytes()[..], &opcode.to_le_bytes(), &OWN_UNIQUE.to_le_bytes(), &[0; 24]].concat()
}

pub(super) fn read_message<'a>(from: &mut impl Read, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let message = buffer.get_mut(..u32::from_le_bytes(length) as usize);
    let message = message.filter(|message| message.len() >= REPLY_HEADER_BYTES);
    let message = message.ok_or(io::ErrorKind::InvalidData)?;
    message[..4].copy_from_slice(&length);
    from.read_exact(&mut message[4..]).and(Ok(message))
}

pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    pub(super) fn header(&mut self) -> nix::Result<Header> {
        let ([_, opcode], [unique, node], [uid, ..]) =
            (self.u32s()?, self.u64s()?, self.u32s::<4>()?);
        Ok(Header { opcode, unique, node, uid })
    }

    pub(super) fn u32s<const N: usize>(&mut self) -> nix::Result<[u32; N]> {
        let mut bytes = self.bytes(4 * N)?;
        Ok(std::array::from_fn(|_| bytes.get_u32_le()))
    }

    pub(super) fn u64s<const N: usize>(&mut self) -> nix::Result<[u64; N]> {
        let mut bytes = self.bytes(8 * N)?;
        Ok(std::array::from_fn(|_| bytes.get_u64_le()))
    }

    pub(super) fn bytes(&mut self, count: usize) -> nix::Result<&'a [u8]> {
        self.0.split_off(..count).ok_or(Errno::EINVAL)
    }

    pub(super) fn text(&mut self) -> nix::Result<&'a OsStr> {
        let length = self.0.iter().position(|byte| *byte == 0).ok_or(Errno::EINVAL)?;
        Ok(OsStr::from_bytes(&self.bytes(length + 1)?[..length]))
    }

    /// Reads one path component, and refuses any that could lead out of the directory.
    pub(super) fn name(&mut self) -> nix::Result<&'a OsStr> {
        let name = self.text()?;
        if is_name(name) { Ok(name) } else { Err(Errno::EINVAL) }
    }
}

pub(super) fn is_name(name: &OsStr) -> bool {
    !matches!(name.as_bytes(), b"" | b"." | b"..") && !name.as_bytes().contains(&b'/')
}

pub(super) struct Reply {
    pub(super) bytes: Vec<u8>,
    notice: Option<Box<Self>>,
}

impl Reply {
    pub(super) fn new() -> Self {
        Self { bytes: vec![0; REPLY_HEADER_BYTES], notice: None }
    }

    pub(super) fn u32s(mut self, values: &[u32]) -> Self {
        values.iter().for_each(|value| self.bytes.put_u32_le(*value));
        self
    }

    pub(super) fn u64s(mut self, values: &[u64]) -> Self {
        values.iter().for_each(|value| self.bytes.put_u64_le(*value));
        self
    }

    pub(super) fn entry(node: u64, file: &FileStat) -> Self {
        Self::new().u64s(&[node, 0, VALID_SECONDS, VALID_SECONDS, 0]).stat(file)
    }

    pub(super) fn attributes(file: &FileStat) -> Self {
        Self::new().u64s(&[VALID_SECONDS, 0]).stat(file)
    }

    fn stat(self, file: &FileStat) -> Self {
        let counts = [file.st_size, file.st_blocks, file.st_atime, file.st_mtime, file.st_ctime];
        let nanoseconds = [file.st_atime_nsec, file.st_mtime_nsec, file.st_ctime_nsec];
        let links = u32::try_from(file.st_nlink).unwrap_or(u32::MAX);
        self.u64s(&[file.st_ino])
            .u64s(&counts.map(i64::cast_unsigned))
            .u32s(&nanoseconds.map(|part| part as u32))
            .u32s(&[file.st_mode, links, file.st_uid, file.st_gid, file.st_rdev as u32])
            // The size of stdio's buffers. Every write is a round trip, so they should be large.
            .u32s(&[128 << 10, 0])
    }

    /// Tells the guest, ahead of this reply, that what it knows of a file's attributes is stale.
    pub(super) fn with_stale_attributes(self, node: u64) -> Self {
        let no_data = (-1_i64).cast_unsigned();
        Self { notice: Some(Box::new(Self::new().u64s(&[node, no_data, 0]))), ..self }
    }

    pub(super) fn to(unique: u64, outcome: nix::Result<Self>) -> Vec<u8> {
        match outcome {
            Ok(reply) => reply.seal(unique, 0),
            Err(errno) => Self::new().seal(unique, -(errno as i32)),
        }
    }

    fn seal(mut self, unique: u64, status: i32) -> Vec<u8> {
        const NOTIFY_INVAL_INODE: i32 = 2;
        let length = self.bytes.len() as u32;
        let mut header = &mut self.bytes[..];
        header.put_u32_le(length);
        header.put_i32_le(status);
        header.put_u64_le(unique);
        match self.notice {
            Some(notice) => [notice.seal(0, NOTIFY_INVAL_INODE), self.bytes].concat(),
            None => self.bytes,
        }
    }
}
