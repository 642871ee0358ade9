//! The image's files, in memory, as the layers so far have left them.
//!
//! A whiteout hides only what lower layers made, wherever it stands in its own layer. So each name
//! records the last layer that wrote it or anything below it.

use std::collections::BTreeMap;
use std::mem;

use crate::error::Cause;
use crate::tar::Time;

/// These two bound the memory: a name costs about 160 bytes besides its text.
const MOST_NAMES: usize = 1_000_000;
const MOST_TEXT: usize = 64 << 20;

pub(crate) type Id = u32;
pub(crate) const ROOT: Id = 0;

#[derive(Default)]
pub(crate) struct Attributes {
    /// The permissions, without the type.
    pub(crate) mode: u16,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) mtime: Time,
    /// In the form that they have on the disk.
    pub(crate) xattrs: Box<[u8]>,
}

pub(crate) enum Content {
    /// `written` and `cleared` are the last layers that wrote below it and made it opaque.
    Directory {
        parent: Id,
        written: u16,
        cleared: u16,
    },
    File {
        block: u32,
        size: u64,
    },
    Symlink(Box<[u8]>),
    CharDevice(u32),
    BlockDevice(u32),
    Fifo,
}

pub(crate) struct Node {
    pub(crate) attributes: Attributes,
    pub(crate) content: Content,
    /// How many names it has. With none, its place is free.
    pub(crate) names: u32,
}

type Name = (Id, Box<[u8]>);

pub(crate) struct Tree {
    nodes: Vec<Node>,
    free: Vec<Id>,
    /// The node of each name, and the layer that gave the name.
    names: BTreeMap<Name, (Id, u16)>,
    text: usize,
    layer: u16,
    /// The first block and the size of each file that has lost its last name.
    pub(crate) discarded: Vec<(u32, u64)>,
}

impl Attributes {
    /// Those of a directory that no layer describes.
    pub(crate) fn implicit() -> Self {
        Self { mode: 0o755, ..Self::default() }
    }
}

impl Content {
    pub(crate) fn directory(parent: Id) -> Self {
        Self::Directory { parent, written: 0, cleared: 0 }
    }
}

impl Node {
    pub(crate) fn is_directory(&self) -> bool {
        matches!(self.content, Content::Directory { .. })
    }

    fn text(&self) -> usize {
        let target = if let Content::Symlink(target) = &self.content { target.len() } else { 0 };
        self.attributes.xattrs.len() + target
    }
}

impl Tree {
    pub(crate) fn new() -> Self {
        let content = Content::directory(ROOT);
        let nodes = vec![Node { attributes: Attributes::implicit(), content, names: 1 }];
        let (free, names, discarded) = Default::default();
        Self { nodes, free, names, text: 0, layer: 0, discarded }
    }

    pub(crate) fn begin_layer(&mut self) {
        self.layer += 1;
    }

    pub(crate) fn node(&self, id: Id) -> &Node {
        &self.nodes[id as usize]
    }

    /// All nodes that have a name, the root first.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (Id, &Node)> {
        (0..).zip(&self.nodes).filter(|(_, node)| node.names > 0)
    }

    pub(crate) fn child(&self, directory: Id, name: &[u8]) -> Option<Id> {
        self.names.get(&(directory, name.into())).map(|(id, _)| *id)
    }

    pub(crate) fn children(&self, directory: Id) -> impl Iterator<Item = (&[u8], Id)> {
        let names = self.names.range((directory, Box::default())..(directory + 1, Box::default()));
        names.map(|((_, name), (id, _))| (&**name, *id))
    }

    pub(crate) fn create(
        &mut self,
        directory: Id,
        name: &[u8],
        attributes: Attributes,
        content: Content,
    ) -> Result<Id, Cause> {
        let node = Node { attributes, content, names: 0 };
        self.text += node.text();
        let id = self.free.pop().unwrap_or(self.nodes.len() as Id);
        match self.nodes.get_mut(id as usize) {
            Some(place) => *place = node,
            None => self.nodes.push(node),
        }
        self.link(directory, name, id).map(|()| id)
    }

    /// Gives `id` a name, in place of whatever had it.
    pub(crate) fn link(&mut self, directory: Id, name: &[u8], id: Id) -> Result<(), Cause> {
        self.nodes[id as usize].names += 1;
        match self.names.insert((directory, name.into()), (id, self.layer)) {
            Some((replaced, _)) => self.release(replaced),
            None => self.text += name.len(),
        }
        self.mark_written(directory);
        self.check_limits()
    }

    /// Describes a directory anew, and keeps what is in it.
    pub(crate) fn update(&mut self, directory: Id, attributes: Attributes) -> Result<(), Cause> {
        self.text += attributes.xattrs.len();
        let old = mem::replace(&mut self.nodes[directory as usize].attributes, attributes);
        self.text -= old.xattrs.len();
        self.mark_written(directory);
        self.check_limits()
    }

    /// Removes what lower layers have at and below `name`.
    pub(crate) fn white_out(&mut self, directory: Id, name: &[u8]) {
        if let Some(kept) = self.remove_if_lower(&(directory, name.into())) {
            self.make_opaque(kept);
        }
    }

    /// Removes what lower layers have below `directory`.
    pub(crate) fn make_opaque(&mut self, directory: Id) {
        let mut pending = vec![directory];
        while let Some(id) = pending.pop() {
            if let Content::Directory { cleared, .. } = &mut self.nodes[id as usize].content
                && mem::replace(cleared, self.layer) != self.layer
            {
                let names = self.names_in(id);
                pending.extend(names.iter().filter_map(|name| self.remove_if_lower(name)));
            }
        }
    }

    /// Returns the node if the current layer keeps it.
    fn remove_if_lower(&mut self, name: &Name) -> Option<Id> {
        let (id, named) = *self.names.get(name)?;
        let last = match self.node(id).content {
            Content::Directory { written, .. } => named.max(written),
            _ => named,
        };
        if last == self.layer {
            return Some(id);
        }
        self.remove_name(name);
        self.release(id);
        None
    }

    fn names_in(&self, directory: Id) -> Vec<Name> {
        self.children(directory).map(|(name, _)| (directory, name.into())).collect()
    }

    fn remove_name(&mut self, name: &Name) -> Option<Id> {
        self.text -= name.1.len();
        self.names.remove(name).map(|(id, _)| id)
    }

    /// Counts one name less for `id`, and frees all that this leaves without a name.
    fn release(&mut self, id: Id) {
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            let node = &mut self.nodes[id as usize];
            node.names -= 1;
            if node.names > 0 {
                continue;
            }
            self.text -= node.text();
            self.free.push(id);
            node.attributes = Attributes::default();
            match mem::replace(&mut node.content, Content::Fifo) {
                Content::File { block, size: size @ 1.. } => self.discarded.push((block, size)),
                Content::Directory { .. } => {
                    let names = self.names_in(id);
                    pending.extend(names.iter().filter_map(|name| self.remove_name(name)));
                }
                _ => {}
            }
        }
    }

    fn mark_written(&mut self, mut id: Id) {
        while let Content::Directory { parent, written, .. } = &mut self.nodes[id as usize].content
            && mem::replace(written, self.layer) != self.layer
        {
            id = *parent;
        }
    }

    fn check_limits(&self) -> Result<(), Cause> {
        if self.names.len() > MOST_NAMES {
            return Err(Cause::Limit { most: MOST_NAMES, what: "files" });
        }
        let what = "bytes in names, link targets and extended attributes";
        if self.text > MOST_TEXT { Err(Cause::Limit { most: MOST_TEXT, what }) } else { Ok(()) }
    }
}
