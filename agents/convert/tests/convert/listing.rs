//! All that can be told about a tree, for comparing two.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Item {
    /// Items with the same number are hard links to each other.
    pub(crate) inode: u64,
    pub(crate) mode: u32,
    pub(crate) owner: (u32, u32),
    pub(crate) mtime: (i64, i64),
    pub(crate) links: u64,
    pub(crate) device: u64,
    /// The contents of a file, or the target of a link.
    pub(crate) data: Vec<u8>,
    pub(crate) xattrs: BTreeMap<OsString, Vec<u8>>,
}

pub(crate) type Listing = BTreeMap<PathBuf, Item>;

pub(crate) fn list(root: &Path) -> Listing {
    let (mut listing, mut pending) = (Listing::new(), vec![PathBuf::new()]);
    while let Some(name) = pending.pop() {
        let path = root.join(&name);
        let found = path.symlink_metadata().unwrap();
        let mut data = Vec::new();
        if found.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|it| name.join(it.unwrap().file_name())));
        } else if found.is_symlink() {
            data = path.read_link().unwrap().into_os_string().into_vec();
        } else if found.is_file() {
            data = fs::read(&path).unwrap();
        }
        let xattrs = xattr::list(&path).unwrap();
        let xattrs =
            xattrs.filter(|it| it != "user.rootlesscontainers" && it != "security.selinux");
        let item = Item {
            inode: found.ino(),
            mode: found.mode(),
            owner: (found.uid(), found.gid()),
            mtime: (found.mtime(), found.mtime_nsec()),
            links: found.nlink(),
            device: found.rdev(),
            data,
            xattrs: xattrs
                .map(|it| (it.clone(), xattr::get(&path, it).unwrap().unwrap()))
                .collect(),
        };
        listing.insert(name, item);
    }
    listing
}

pub(crate) fn assert_same(ours: Listing, theirs: Listing) {
    assert_eq!(ours.keys().collect::<Vec<_>>(), theirs.keys().collect::<Vec<_>>());
    for ((path, ours), (_, theirs)) in comparable(ours).zip(comparable(theirs)) {
        assert_eq!(ours, theirs, "{}", path.display());
    }
}

/// Numbers the inodes in order. File systems differ in how they count a directory's links.
fn comparable(listing: Listing) -> impl Iterator<Item = (PathBuf, Item)> {
    let mut numbers = HashMap::new();
    listing.into_iter().map(move |(path, item)| {
        let next = numbers.len() as u64;
        let links = if item.mode >> 12 == 4 { 0 } else { item.links };
        (path, Item { inode: *numbers.entry(item.inode).or_insert(next), links, ..item })
    })
}
