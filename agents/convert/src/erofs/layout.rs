//! Gives each inode its place, and writes the inodes and the superblock.

use std::iter;

use super::directory;
use super::inode::{self, INODE, Place};
use crate::disk::{BLOCK, Disk};
use crate::error::Cause;
use crate::tree::{Content, Id, ROOT, Tree};

const MAGIC: u32 = 0xe0f5_e1e2;
const SUPERBLOCK_OFFSET: u64 = 1024;
/// An inode's number is its offset from the first inode block, in these units.
const SLOT: u64 = 32;

/// Leaves room for the superblock.
pub(crate) fn begin(disk: &mut Disk<'_>) -> Result<(), Cause> {
    disk.skip_to(BLOCK)
}

pub(crate) fn finish(tree: &Tree, disk: &mut Disk<'_>) -> Result<(), Cause> {
    let first_block = disk.next_block()?;
    let start = disk.length();
    let (offsets, length) = arrange(tree);
    let number = |id: Id| offsets[id as usize] / SLOT;

    let mut next_block = (start + length).div_ceil(BLOCK);
    let mut large = Vec::new();
    for (id, node) in tree.nodes() {
        let size = body_size(tree, id);
        let subdirectories = || tree.children(id).filter(|it| tree.node(it.1).is_directory());
        let links =
            if node.is_directory() { 2 + subdirectories().count() as u32 } else { node.names };
        disk.skip_to(start + offsets[id as usize])?;
        if is_inline(inode::length(node), size) {
            disk.append(&inode::encode(id, node, links, size, Place::Inline))?;
            body(tree, id, number).try_for_each(|part| disk.append(&part))?;
        } else {
            disk.append(&inode::encode(id, node, links, size, Place::Block(next_block as u32)))?;
            next_block += size.div_ceil(BLOCK);
            large.push(id);
        }
    }
    for id in large {
        disk.next_block()?;
        body(tree, id, number).try_for_each(|part| disk.append(&part))?;
    }

    let mut superblock = [0; 128];
    let mut set =
        |offset: usize, field: &[u8]| superblock[offset..][..field.len()].copy_from_slice(field);
    set(0, &MAGIC.to_le_bytes());
    set(12, &[BLOCK.ilog2() as u8]);
    set(14, &(number(ROOT) as u16).to_le_bytes());
    set(16, &(tree.nodes().count() as u64).to_le_bytes());
    set(36, &disk.next_block()?.to_le_bytes());
    set(40, &first_block.to_le_bytes());
    disk.overwrite(SUPERBLOCK_OFFSET, &superblock)
}

/// Returns each inode's offset, and the length of them all. The root comes first, since the
/// superblock has 16 bits for its number.
fn arrange(tree: &Tree) -> (Vec<u64>, u64) {
    let mut offsets = Vec::new();
    // The C library skips a directory entry whose inode has the number 0.
    let mut end = INODE;
    for (id, node) in tree.nodes() {
        let (mut length, size) = (inode::length(node), body_size(tree, id));
        if is_inline(length, size) {
            length += size;
        }
        let fits = end % BLOCK + length <= BLOCK;
        let offset = if fits { end } else { end.next_multiple_of(BLOCK) };
        offsets.resize(id as usize, 0);
        offsets.push(offset);
        end = (offset + length).next_multiple_of(SLOT);
    }
    (offsets, end)
}

fn is_inline(inode_length: u64, body_size: u64) -> bool {
    body_size == 0 || inode_length + body_size <= BLOCK
}

/// The entries of a directory or the target of a link, in parts.
fn body<'a>(
    tree: &'a Tree,
    id: Id,
    number: impl Fn(Id) -> u64 + 'a,
) -> Box<dyn Iterator<Item = Vec<u8>> + 'a> {
    match &tree.node(id).content {
        Content::Directory { parent, .. } => Box::new(directory::blocks(tree, id, *parent, number)),
        Content::Symlink(target) => Box::new(iter::once(target.to_vec())),
        _ => Box::new(iter::empty()),
    }
}

fn body_size(tree: &Tree, id: Id) -> u64 {
    body(tree, id, |_| 0).map(|part| part.len() as u64).sum()
}
