//! The files that the guest knows by number, and those that it has open.
//!
//! A file is remembered by its parent and name. A descriptor for each would run out under `find`,
//! and on NFS would keep removed files in their directories.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::stat::FileStat;

const ROOT: u64 = 1;
/// Only a hostile guest would keep more files than this.
const MOST_NODES: usize = 1 << 22;
const DEEPEST: usize = 2048;

pub(super) type Entry = (u64, Arc<OsStr>);

/// Tells a file from one that has taken its name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    device: u64,
    inode: u64,
    kind: u32,
}

impl Identity {
    pub(super) fn of(file: &FileStat) -> Self {
        Self { device: file.st_dev, inode: file.st_ino, kind: file.st_mode & libc::S_IFMT }
    }

    pub(super) fn is_directory(self) -> bool {
        self.kind == libc::S_IFDIR
    }
}

struct Node {
    /// Absent once the file has been removed or replaced.
    entry: Option<Entry>,
    identity: Identity,
    lookups: u64,
    handles: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Tree {
    nodes: HashMap<u64, Node>,
    by_entry: HashMap<Entry, u64>,
    handles: HashMap<u64, Arc<File>>,
    numbers_used: u64,
}

impl Tree {
    pub(super) fn path(&self, mut id: u64) -> nix::Result<Vec<(Arc<OsStr>, Identity)>> {
        let mut path = Vec::new();
        while id != ROOT {
            let node = self.nodes.get(&id).filter(|_| path.len() < DEEPEST).ok_or(Errno::ESTALE)?;
            let (parent, name) = node.entry.as_ref().ok_or(Errno::ESTALE)?;
            path.push((name.clone(), node.identity));
            id = *parent;
        }
        path.reverse();
        Ok(path)
    }

    pub(super) fn found(&mut self, entry: Entry, identity: Identity) -> nix::Result<u64> {
        if let Some(&id) = self.by_entry.get(&entry)
            && let Some(node) = self.nodes.get_mut(&id).filter(|node| node.identity == identity)
        {
            node.lookups += 1;
            return Ok(id);
        }
        if self.nodes.len() >= MOST_NODES {
            return Err(Errno::ENFILE);
        }
        let id = self.next_number();
        self.nodes.insert(id, Node { entry: None, identity, lookups: 1, handles: Vec::new() });
        self.name(id, entry);
        Ok(id)
    }

    pub(super) fn name(&mut self, id: u64, entry: Entry) {
        self.unname(&entry);
        if let Some(node) = self.nodes.get_mut(&id) {
            node.entry = Some(entry.clone());
            self.by_entry.insert(entry, id);
        }
    }

    pub(super) fn unname(&mut self, entry: &Entry) -> Option<u64> {
        let id = self.by_entry.remove(entry)?;
        self.nodes.get_mut(&id)?.entry = None;
        Some(id)
    }

    pub(super) fn forget(&mut self, id: u64, lookups: u64) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0
            && let Some(entry) = self.nodes.remove(&id).and_then(|node| node.entry)
        {
            self.by_entry.remove(&entry);
        }
    }

    pub(super) fn opened(&mut self, id: u64, file: File) -> u64 {
        let handle = self.next_number();
        self.handles.insert(handle, Arc::new(file));
        if let Some(node) = self.nodes.get_mut(&id) {
            node.handles.push(handle);
        }
        handle
    }

    pub(super) fn handle(&self, handle: u64) -> nix::Result<Arc<File>> {
        self.handles.get(&handle).cloned().ok_or(Errno::EBADF)
    }

    /// An open file stays within reach, whatever has become of its name.
    pub(super) fn any_handle(&self, id: u64) -> Option<Arc<File>> {
        self.handle(*self.nodes.get(&id)?.handles.first()?).ok()
    }

    /// Returns the file, because closing it may take time.
    pub(super) fn released(&mut self, id: u64, handle: u64) -> Option<Arc<File>> {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.handles.retain(|other| *other != handle);
        }
        self.handles.remove(&handle)
    }

    fn next_number(&mut self) -> u64 {
        self.numbers_used += 1;
        ROOT + self.numbers_used
    }
}
