//! Reads a disk back, since `fsck.erofs --extract` loses hard links and extended attributes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::listing::{Item, Listing};

const PREFIXES: [&str; 7] = [
    "",
    "user.",
    "system.posix_acl_access",
    "system.posix_acl_default",
    "trusted.",
    "",
    "security.",
];

fn number(bytes: &[u8], offset: usize, length: usize) -> usize {
    bytes[offset..][..length].iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
}

pub(crate) fn list(disk: &[u8]) -> Listing {
    let mut listing = Listing::new();
    let mut pending = vec![(PathBuf::new(), number(disk, 1024 + 14, 2))];
    while let Some((path, inode)) = pending.pop() {
        let mut item = item(disk, inode);
        if item.mode >> 12 == 4 {
            let data = std::mem::take(&mut item.data);
            let entries: Vec<_> = data.chunks(4096).flat_map(entries).collect();
            assert!(entries.is_sorted(), "{path:?}");
            let children = entries.iter().filter(|(name, _)| *name != "." && *name != "..");
            pending.extend(children.map(|(name, inode)| (path.join(name), *inode)));
        }
        listing.insert(path, item);
    }
    listing
}

fn entries(block: &[u8]) -> Vec<(&OsStr, usize)> {
    let count = number(block, 8, 2) / 12;
    let start = |index| if index < count { number(block, 12 * index + 8, 2) } else { block.len() };
    let name = |index| block[start(index)..start(index + 1)].split(|it| *it == 0).next().unwrap();
    (0..count).map(|index| (OsStr::from_bytes(name(index)), number(block, 12 * index, 8))).collect()
}

fn item(disk: &[u8], inode: usize) -> Item {
    let bytes = &disk[number(disk, 1024 + 40, 4) * 4096 + 32 * inode..];
    let field = |offset, length| number(bytes, offset, length);
    let end = if field(2, 2) == 0 { 64 } else { 72 + 4 * field(2, 2) };
    let is_device = matches!(field(4, 2) >> 12, 2 | 6);
    let data =
        if field(0, 2) == 5 || is_device { &bytes[end..] } else { &disk[field(16, 4) * 4096..] };
    let (mut xattrs, mut at) = (Vec::new(), 76);
    while at < end {
        let (name, rest) = bytes[at + 4..].split_at(field(at, 1));
        let value = &rest[..field(at + 2, 2)];
        let whole = [PREFIXES[field(at + 1, 1)].as_bytes(), name].concat();
        xattrs.push((OsStr::from_bytes(&whole).into(), value.into()));
        at += (4 + name.len() + value.len()).next_multiple_of(4);
    }
    Item {
        inode: inode as u64,
        mode: field(4, 2) as u32,
        owner: (field(24, 4) as u32, field(28, 4) as u32),
        mtime: (field(32, 8) as i64, field(40, 4) as i64),
        links: field(44, 4) as u64,
        device: if is_device { field(16, 4) as u64 } else { 0 },
        data: data[..field(8, 8)].into(),
        xattrs: xattrs.into_iter().collect(),
    }
}
