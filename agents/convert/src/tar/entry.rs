//! An entry of a tar stream, with all its extensions applied.

use std::collections::BTreeMap;

use tar::EntryType;

pub(crate) const RECORD: u64 = 512;

pub(crate) struct Entry {
    pub(crate) kind: EntryType,
    pub(crate) path: Vec<u8>,
    pub(crate) link: Vec<u8>,
    pub(crate) mode: u16,
    pub(crate) uid: u64,
    pub(crate) gid: u64,
    pub(crate) mtime: Time,
    pub(crate) device: (u64, u64),
    pub(crate) xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The file's size, with its holes.
    pub(crate) size: u64,
    /// The offsets and lengths of the parts that the stream holds, in order.
    pub(crate) extents: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Time {
    pub(crate) seconds: i64,
    pub(crate) nanoseconds: u32,
}
