//! The files that the guest knows by number, and those that it has open.
//!
//! A file is remembered by its parent and name. A descriptor for each would run out under `find`,
//! and on NFS would keep removed files in their directories.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::stat::FileStat;
use serde::{Deserialize, Serialize};

use super::cache::{Cached, Kept, Version};
use super::wire::{is_name, mark};

const ROOT: u64 = 1;
/// Only a hostile guest would keep more files than this.
const MOST_NODES: usize = 1 << 22;
const DEEPEST: usize = 2048;

pub(super) type Entry = (u64, Arc<OsStr>);

/// Tells a file from one that has taken its name.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) device: u64,
    inode: u64,
    kind: u32,
}

impl Identity {
    pub(super) fn of(file: &FileStat) -> Self {
        Self { device: file.st_dev, inode: file.st_ino, kind: file.st_mode & libc::S_IFMT }
    }

    /// Each host numbers its devices in its own way.
    pub(super) fn is_anywhere(self, other: Self) -> bool {
        (self.inode, self.kind) == (other.inode, other.kind)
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
    cached: Cached,
    /// A link's. The guest keeps it for good, so another target makes another node.
    target: Option<OsString>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedTree {
    nodes: Vec<SavedNode>,
    numbers_used: u64,
}

#[derive(Serialize, Deserialize)]
struct SavedNode(u64, Option<(u64, OsString)>, Identity, u64, Vec<u64>);

#[derive(Default)]
pub(super) struct Tree {
    nodes: HashMap<u64, Node>,
    by_entry: HashMap<Entry, u64>,
    handles: HashMap<u64, Arc<File>>,
    /// Handles whose files were rewritten while the guest was saved.
    pub(super) stale: HashMap<u64, Arc<File>>,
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

    pub(super) fn found(
        &mut self,
        entry: Entry,
        file: &FileStat,
        target: Option<OsString>,
    ) -> nix::Result<u64> {
        let (identity, version) = (Identity::of(file), Version::of(file));
        if let Some(&id) = self.by_entry.get(&entry)
            && let Some(node) = self.nodes.get_mut(&id).filter(|node| node.identity == identity)
            && node.target == target
        {
            node.cached.show(version);
            node.lookups += 1;
            return Ok(id);
        }
        if self.nodes.len() >= MOST_NODES {
            return Err(Errno::ENFILE);
        }
        let id = self.next_number();
        let (handles, cached) = (Vec::new(), Cached::new(version));
        self.nodes.insert(id, Node { entry: None, identity, lookups: 1, handles, cached, target });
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

    pub(super) fn target(&self, id: u64) -> Option<OsString> {
        self.nodes.get(&id)?.target.clone()
    }

    pub(super) fn show(&mut self, id: u64, file: &FileStat) {
        self.nodes.get_mut(&id).into_iter().for_each(|node| node.cached.show(Version::of(file)));
    }

    /// `version` is absent if the file is opened for writing.
    pub(super) fn opened(
        &mut self,
        id: u64,
        file: File,
        marks: u64,
        version: Option<Version>,
    ) -> (u64, Arc<File>, Kept) {
        let (handle, file, mut kept) =
            (self.next_number() | marks, Arc::new(file), Kept::default());
        self.handles.insert(handle, file.clone());
        if let Some(node) = self.nodes.get_mut(&id) {
            kept = node.cached.open(version, handle, &node.handles);
            node.handles.push(handle);
        }
        (handle, file, kept)
    }

    /// Whether a process of the guest could be using the file's pages.
    pub(super) fn is_cached_by_a_handle(&self, id: u64) -> bool {
        let mut handles = self.nodes.get(&id).into_iter().flat_map(|node| &node.handles);
        handles.any(|handle| handle & mark::BYPASSES_CACHE == 0)
    }

    pub(super) fn handle(&self, handle: u64) -> nix::Result<Arc<File>> {
        // A guest's kernel names only handles that it was given, so this one did not survive a move.
        self.handles.get(&handle).cloned().ok_or(Errno::ESTALE)
    }

    /// A stale handle still has its locks.
    pub(super) fn lockable(&self, handle: u64) -> nix::Result<Arc<File>> {
        self.stale.get(&handle).cloned().map_or_else(|| self.handle(handle), Ok)
    }

    pub(super) fn handles(&self) -> impl Iterator<Item = (u64, Arc<File>)> {
        self.handles.iter().map(|(handle, file)| (*handle, file.clone()))
    }

    /// An open file stays within reach, whatever has become of its name.
    pub(super) fn any_handle(&self, id: u64) -> Option<Arc<File>> {
        self.handle(*self.nodes.get(&id)?.handles.first()?).ok()
    }

    /// A file with stale handles gets another node when it is next looked up.
    pub(super) fn has_open(&self, id: u64, file: &File) -> bool {
        let identity = |file: &File| nix::sys::stat::fstat(file).map(|found| Identity::of(&found));
        self.any_handle(id).is_some()
            || self.stale.values().any(|it| identity(it) == identity(file))
    }

    /// Returns the file, because closing it may take time.
    pub(super) fn released(&mut self, id: u64, handle: u64) -> Option<Arc<File>> {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.handles.retain(|other| *other != handle);
        }
        self.handles.remove(&handle).or_else(|| self.stale.remove(&handle))
    }

    pub(super) fn save(&self) -> SavedTree {
        let nodes = self.nodes.iter().map(|(id, node)| {
            let entry = node.entry.as_ref().map(|(parent, name)| (*parent, name.to_os_string()));
            SavedNode(*id, entry, node.identity, node.lookups, node.handles.clone())
        });
        SavedTree { nodes: nodes.collect(), numbers_used: self.numbers_used }
    }

    /// `handles` are those that could be opened again. A file that has lost one also loses its name,
    /// so that the guest never caches another file's data for it. `look_up` follows a path.
    pub(super) fn restore(
        saved: SavedTree,
        handles: HashMap<u64, Arc<File>>,
        look_up: impl Fn(&[(Arc<OsStr>, Identity)]) -> Option<Identity>,
    ) -> Self {
        let mut tree = Self { handles, numbers_used: saved.numbers_used, ..Self::default() };
        for SavedNode(id, entry, identity, lookups, mut handles) in saved.nodes {
            let lost = handles.extract_if(.., |handle| !tree.handles.contains_key(handle)).count();
            let cached = Cached::default();
            tree.nodes
                .insert(id, Node { entry: None, identity, lookups, handles, cached, target: None });
            if let Some((parent, name)) = entry.filter(|(_, name)| lost == 0 && is_name(name)) {
                tree.name(id, (parent, name.into()));
            }
        }
        let mut devices = HashMap::new();
        for (id, Node { identity, .. }) in &tree.nodes {
            if !devices.contains_key(&identity.device)
                && let Some(here) = tree.path(*id).ok().and_then(|path| look_up(&path))
                && here.is_anywhere(*identity)
            {
                devices.insert(identity.device, here.device);
            }
        }
        for Node { identity, .. } in tree.nodes.values_mut() {
            identity.device = devices.get(&identity.device).copied().unwrap_or(u64::MAX);
        }
        tree
    }

    fn next_number(&mut self) -> u64 {
        self.numbers_used += 1;
        ROOT + self.numbers_used
    }
}
