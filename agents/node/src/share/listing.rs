//! A directory's entries. The guest's kernel reads one open directory with one request at a time.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::stat::FileStat;
use nix::unistd::{self, Whence};

use super::wire::{ADVANCE_BYTES, ENTRY_BYTES, Fields, NAME_OFFSET, Reply, is_name};

/// Where `stat` is slow, the rest of a reply goes without attributes.
const STAT_TIME: Duration = Duration::from_millis(5);
/// Holds at least the longest name.
const LEAST_BUFFER_BYTES: usize = 2048;

/// Attributes save the guest a lookup for each file, but cost it an inode even if it wants only
/// names. So after a few replies with no lookup between them, one file in each goes without. If
/// that is not looked up either, all do.
#[derive(Default)]
pub(super) struct Interest {
    replies_since_lookup: AtomicU32,
}

impl Interest {
    pub(super) fn note_lookup(&self) {
        self.replies_since_lookup.store(0, Ordering::Relaxed);
    }

    /// How many files of this reply go without attributes.
    fn files_to_skip(&self) -> usize {
        match self.replies_since_lookup.fetch_add(1, Ordering::Relaxed) {
            ..6 => 0,
            6..9 => 1,
            9.. => usize::MAX,
        }
    }
}

struct Entry<'a> {
    /// The inode, and the offset of the next entry.
    numbers: [u64; 2],
    kind: u8,
    name: &'a OsStr,
}

impl Entry<'_> {
    fn length(&self) -> usize {
        (NAME_OFFSET + self.name.len()).next_multiple_of(8)
    }

    fn append_to(&self, reply: Reply) -> Reply {
        let end = reply.bytes.len() + self.length();
        let mut reply = reply.u64s(&self.numbers).u32s(&[self.name.len() as u32, self.kind.into()]);
        reply.bytes.extend(self.name.as_encoded_bytes());
        reply.bytes.resize(end, 0);
        reply
    }
}

/// Reads on from where the directory stands, and gives nothing at its end.
fn read_entries(directory: &File, size: usize) -> nix::Result<Vec<u8>> {
    let mut buffer = vec![0_u8; size];
    // SAFETY: the kernel writes at most `size` bytes. `readdir` would hide the offsets.
    let length = Errno::result(unsafe {
        libc::syscall(libc::SYS_getdents64, directory.as_raw_fd(), buffer.as_mut_ptr(), size)
    })?;
    buffer.truncate(length as usize);
    Ok(buffer)
}

fn entries(buffer: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    let mut fields = Fields(buffer);
    std::iter::from_fn(move || {
        let (numbers, &[low, high, kind]) = (fields.u64s().ok()?, fields.bytes(3).ok()?) else {
            return None;
        };
        let rest = usize::from(u16::from_le_bytes([low, high])).saturating_sub(19);
        Some(Entry { numbers, kind, name: Fields(fields.bytes(rest).ok()?).text().ok()? })
    })
}

pub(super) fn names(directory: &File, mut fields: Fields) -> nix::Result<Reply> {
    let (offset, size) = fields.extent()?;
    unistd::lseek(directory, offset.cast_signed(), Whence::SeekSet)?;
    let (buffer, mut reply) = (read_entries(directory, size)?, Reply::new());
    for entry in entries(&buffer) {
        if reply.body().len() + entry.length() > size {
            break;
        }
        reply = entry.append_to(reply);
    }
    Ok(reply)
}

/// Also looks the names up. If `may_advance`, entries that the kernel has no room for yet go along.
pub(super) fn with_attributes(
    directory: &File,
    mut fields: Fields,
    may_advance: bool,
    interest: &Interest,
    look_up: impl Fn(&OsStr) -> nix::Result<(u64, FileStat)>,
) -> nix::Result<Reply> {
    let ((offset, size), began) = (fields.extent()?, Instant::now());
    unistd::lseek(directory, offset.cast_signed(), Whence::SeekSet)?;
    let room = if may_advance { size.max(ADVANCE_BYTES) } else { size };
    let (mut listed, mut asked_bytes, mut files, mut to_skip) = (Reply::new(), 0, 0, None);
    let is_complete = 'listing: loop {
        let buffer = match read_entries(directory, LEAST_BUFFER_BYTES.max(room / 4)) {
            Ok(buffer) if buffer.is_empty() => break true,
            Ok(buffer) => buffer,
            Err(errno) if listed.body().is_empty() => return Err(errno),
            Err(_) => break false,
        };
        for entry in entries(&buffer) {
            let end = listed.body().len() + ENTRY_BYTES + entry.length();
            if end > room {
                break 'listing false;
            }
            asked_bytes = if end <= size { end } else { asked_bytes };
            // A directory may be the mount point of a file system that does not answer.
            let is_file =
                ![libc::DT_DIR, libc::DT_UNKNOWN].contains(&entry.kind) && is_name(entry.name);
            files += usize::from(is_file);
            let is_wanted = is_file
                && files > *to_skip.get_or_insert_with(|| interest.files_to_skip())
                && began.elapsed() < STAT_TIME;
            listed = entry.append_to(match is_wanted.then(|| look_up(entry.name)) {
                Some(Ok((node, file))) => listed.entry(node, &file),
                _ => listed.u64s(&[0; ENTRY_BYTES / 8]),
            });
        }
    };
    if !may_advance || listed.body().is_empty() {
        return Ok(listed);
    }
    let (asked, rest) = listed.body().split_at(asked_bytes);
    let next = Fields(asked).listed().last().map_or(offset, |last| last.next_offset);
    Ok(Reply::new().data(asked).with_entries_in_advance(next, is_complete, rest))
}
