//! How the guest is to treat a file that it has opened: what it may keep, skip and have in advance.

use std::fs::File;
use std::sync::Mutex;

use nix::sys::stat::FileStat;
use nix::sys::statfs::{self, FsType, fstatfs};

use super::cache::Version;
use super::contents;
use super::tree::Tree;
use super::wire::{ADVANCE_BYTES, Header, Reply, hint, mark};
use crate::sync::lock;

const FOPEN_DIRECT_IO: u32 = 1;
const FOPEN_KEEP_CACHE: u32 = 2;
/// Unlike network file systems, these have nothing to write or to report when a file is closed.
const LOCAL: [FsType; 4] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
];

pub(super) struct Opened {
    pub(super) node: u64,
    pub(super) file: File,
    pub(super) found: FileStat,
    /// As the guest gave them.
    pub(super) flags: i32,
}

impl Opened {
    /// Completes the reply to an `OPEN`, `OPENDIR` or `CREATE`, and tells whether the attributes
    /// that the guest has are still right.
    pub(super) fn hand_over(self, tree: &Mutex<Tree>, asked: &Header, to: Reply) -> (Reply, bool) {
        let Self { node, file, found, flags } = self;
        let is_regular = found.st_mode & libc::S_IFMT == libc::S_IFREG;
        let only_reads = flags & (libc::O_ACCMODE | libc::O_TRUNC) == libc::O_RDONLY;
        let mut marks = 0;
        // A program is closed at once, since the host cannot run it while it is open for writing.
        if only_reads || found.st_mode & 0o111 == 0 && is_local(&file) {
            marks |= mark::CLOSES_QUIETLY;
        }
        // Such a handle can neither read nor be mapped, so the guest's cache would only cost time.
        if flags & libc::O_ACCMODE == libc::O_WRONLY
            && asked.has(hint::TAKES_STORES)
            && !lock(tree).is_cached_by_a_handle(node)
        {
            marks |= mark::BYPASSES_CACHE;
        }
        let version = only_reads.then(|| Version::of(&found));
        let (handle, file, kept) = lock(tree).opened(node, file, marks, version);
        let mut treatment = if marks & mark::BYPASSES_CACHE == 0 { 0 } else { FOPEN_DIRECT_IO };
        if kept.pages && is_regular {
            treatment |= FOPEN_KEEP_CACHE;
        }
        let mut reply = to.u64s(&[handle]).u32s(&[treatment, 0]);
        // One byte more shows that the file has not grown.
        if let Ok(size @ 1..=ADVANCE_BYTES) = usize::try_from(found.st_size)
            && is_regular
            && kept.attributes
            && !kept.pages
            && flags & libc::O_DIRECT == 0
            && asked.has(hint::ALONE)
            && let Ok(whole) = contents::read(&file, 0, size + 1)
            && whole.body().len() == size
        {
            reply = reply.with_contents_in_advance(handle, whole.body());
        }
        (reply, kept.attributes)
    }
}

fn is_local(file: &File) -> bool {
    fstatfs(file).is_ok_and(|found| LOCAL.contains(&found.filesystem_type()))
}
