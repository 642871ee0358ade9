//! Inodes in the extended form, which has room for times and large owners.

use crate::tree::{Content, Id, Node};

pub(super) const INODE: u64 = 64;
const XATTR_HEADER: usize = 12;
/// An inode counts its attributes in words of four bytes, with 16 bits.
const LONGEST_XATTRS: usize = 4 * (u16::MAX as usize - 1);
/// The prefixes that the kernel knows, by their numbers.
const PREFIXES: [(u8, &[u8]); 5] = [
    (1, b"user."),
    (2, b"system.posix_acl_access"),
    (3, b"system.posix_acl_default"),
    (4, b"trusted."),
    (6, b"security."),
];

/// Where the contents of an inode are.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// Right after the inode and its attributes, in the same block.
    Inline,
    Block(u32),
}

/// Leaves out attributes that no local file system stores. Fails if one is too long.
pub(crate) fn encode_xattrs<'a>(
    xattrs: impl Iterator<Item = (&'a Vec<u8>, &'a Vec<u8>)>,
) -> Option<Box<[u8]>> {
    let mut bytes = Vec::new();
    for (name, value) in xattrs {
        let known = PREFIXES.iter().find_map(|(index, prefix)| {
            let rest = name.strip_prefix(*prefix)?;
            (rest.is_empty() != prefix.ends_with(b".") && !rest.contains(&0))
                .then_some((*index, rest))
        });
        let Some((index, rest)) = known else { continue };
        u8::try_from(name.len()).ok()?;
        bytes.extend([rest.len() as u8, index]);
        bytes.extend(u16::try_from(value.len()).ok()?.to_le_bytes());
        bytes.extend_from_slice(rest);
        bytes.extend_from_slice(value);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    (bytes.len() <= LONGEST_XATTRS).then(|| bytes.into())
}

/// Linux has 12 bits for the major number and 20 for the minor, which lie around them.
pub(crate) fn encode_device((major, minor): (u64, u64)) -> Option<u32> {
    (major < 1 << 12 && minor < 1 << 20)
        .then_some(((minor & 0xff) | major << 8 | (minor & !0xff) << 12) as u32)
}

/// The type as a mode has it, and as a directory does.
pub(super) fn types(node: &Node) -> (u16, u8) {
    match node.content {
        Content::File { .. } => (0o100_000, 1),
        Content::Directory { .. } => (0o040_000, 2),
        Content::CharDevice(_) => (0o020_000, 3),
        Content::BlockDevice(_) => (0o060_000, 4),
        Content::Fifo => (0o010_000, 5),
        Content::Symlink(_) => (0o120_000, 7),
    }
}

/// The length of the inode with its attributes.
pub(super) fn length(node: &Node) -> u64 {
    match node.attributes.xattrs.len() {
        0 => INODE,
        xattrs => INODE + (XATTR_HEADER + xattrs) as u64,
    }
}

/// `size` and `place` are those of a directory's entries or a link's target.
pub(super) fn encode(id: Id, node: &Node, links: u32, size: u64, place: Place) -> Vec<u8> {
    const PLAIN: u16 = 1;
    const INLINE: u16 = 1 | 2 << 1;
    let (format, size, address) = match (&node.content, place) {
        (&Content::File { block, size }, _) => (PLAIN, size, block),
        (&Content::CharDevice(device) | &Content::BlockDevice(device), _) => (PLAIN, 0, device),
        (Content::Fifo, _) => (PLAIN, 0, 0),
        (_, Place::Inline) => (INLINE, size, 0),
        (_, Place::Block(block)) => (PLAIN, size, block),
    };
    let attributes = &node.attributes;
    let has_xattrs = !attributes.xattrs.is_empty();
    let xattr_words = if has_xattrs { attributes.xattrs.len() / 4 + 1 } else { 0 } as u16;
    let fields: [&[u8]; 15] = [
        &format.to_le_bytes(),
        &xattr_words.to_le_bytes(),
        &(types(node).0 | attributes.mode).to_le_bytes(),
        &[0; 2],
        &size.to_le_bytes(),
        &address.to_le_bytes(),
        &(id + 1).to_le_bytes(),
        &attributes.uid.to_le_bytes(),
        &attributes.gid.to_le_bytes(),
        &attributes.mtime.seconds.to_le_bytes(),
        &attributes.mtime.nanoseconds.to_le_bytes(),
        &links.to_le_bytes(),
        &[0; 16],
        if has_xattrs { &[0; XATTR_HEADER] } else { &[] },
        &attributes.xattrs,
    ];
    fields.concat()
}
