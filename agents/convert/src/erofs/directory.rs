//! The blocks of a directory. Each has fixed records and then their names, in the order of bytes,
//! because the kernel searches them by halves.

use itertools::Itertools;

use super::inode;
use crate::disk::BLOCK;
use crate::tree::{Id, Tree};

const RECORD: usize = 12;

/// All blocks are whole but the last. `number` gives a node's number on the disk.
pub(super) fn blocks<'a>(
    tree: &'a Tree,
    id: Id,
    parent: Id,
    number: impl Fn(Id) -> u64 + 'a,
) -> impl Iterator<Item = Vec<u8>> + 'a {
    let dots: [(&[u8], Id); 2] = [(b".", id), (b"..", parent)];
    let mut names = tree.children(id).merge(dots).peekable();
    std::iter::from_fn(move || {
        let mut used = 0;
        let entries = names.peeking_take_while(|(name, _)| {
            used += RECORD + name.len();
            used <= BLOCK as usize
        });
        let entries: Vec<_> = entries.collect();
        let mut block = Vec::new();
        let mut name_offset = RECORD * entries.len();
        for &(name, id) in &entries {
            block.extend_from_slice(&number(id).to_le_bytes());
            block.extend_from_slice(&(name_offset as u16).to_le_bytes());
            block.extend_from_slice(&[inode::types(tree.node(id)).1, 0]);
            name_offset += name.len();
        }
        entries.iter().for_each(|(name, _)| block.extend_from_slice(name));
        if names.peek().is_some() {
            block.resize(BLOCK as usize, 0);
        }
        Some(block).filter(|block| !block.is_empty())
    })
}
