//! Applies one layer to the tree, by the OCI specification and where that is silent as umoci does.

use std::io::Read;

use tar::EntryType;

use crate::disk::Disk;
use crate::erofs;
use crate::error::{Cause, Problem, shown};
use crate::tar::{Entry, Reader, Stream};
use crate::tree::{Attributes, Content, Id, ROOT, Tree};

const LONGEST_PATH: usize = 4095;
const LONGEST_NAME: usize = 255;
const MOST_SYMLINKS: usize = 255;

pub(crate) fn apply(tar: &mut dyn Read, tree: &mut Tree, disk: &mut Disk<'_>) -> Result<(), Cause> {
    tree.begin_layer();
    let mut reader = Reader::new(Stream(tar));
    while let Some(entry) = reader.next()? {
        add(&entry, &mut reader, tree, disk)?;
        tree.discarded.drain(..).try_for_each(|(block, size)| disk.discard(block, size))?;
    }
    Ok(())
}

fn add(
    entry: &Entry,
    data: &mut dyn Read,
    tree: &mut Tree,
    disk: &mut Disk<'_>,
) -> Result<(), Cause> {
    let refuse = |problem: Problem| problem.at(&entry.path);
    let path = components(&entry.path).map_err(refuse)?;
    let Some((&name, parents)) = path.split_last() else {
        if !entry.kind.is_dir() {
            return Err(refuse(Problem::Root));
        }
        return tree.update(ROOT, attributes(entry).map_err(refuse)?);
    };
    let (mut directory, missing) = walk(tree, parents).map_err(refuse)?;

    if let Some(hidden) = name.strip_prefix(b".wh.") {
        match hidden {
            b"" | b"." => return Err(refuse(Problem::Name)),
            b".." => return Err(refuse(Problem::Escapes)),
            _ if !missing.is_empty() => {}
            b".wh..opq" => tree.make_opaque(directory),
            _ => tree.white_out(directory, hidden),
        }
        return Ok(());
    }

    for name in missing {
        if name.len() > LONGEST_NAME {
            return Err(refuse(Problem::Name));
        }
        if tree.child(directory, &name).is_some() {
            return Err(refuse(Problem::Parent));
        }
        let content = Content::directory(directory);
        directory = tree.create(directory, &name, Attributes::implicit(), content)?;
    }
    if entry.kind.is_hard_link() {
        return tree.link(directory, name, link_target(tree, &entry.link).map_err(refuse)?);
    }
    let attributes = attributes(entry).map_err(refuse)?;
    let content = match entry.kind {
        EntryType::Directory => match tree.child(directory, name) {
            Some(id) if tree.node(id).is_directory() => return tree.update(id, attributes),
            _ => Content::directory(directory),
        },
        EntryType::Regular => store(entry, data, disk)?,
        _ => special(entry).map_err(refuse)?,
    };
    tree.create(directory, name, attributes, content).map(drop)
}

/// The names along `path`. A leading slash means the image's root.
fn components(path: &[u8]) -> Result<Vec<&[u8]>, Problem> {
    if path.len() > LONGEST_PATH || path.contains(&0) {
        return Err(Problem::Name);
    }
    let mut names = Vec::new();
    for name in path.split(|byte| *byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => drop(names.pop().ok_or(Problem::Escapes)?),
            _ if name.strip_prefix(b".wh.").unwrap_or(name).len() > LONGEST_NAME => {
                return Err(Problem::Name);
            }
            _ => names.push(name),
        }
    }
    Ok(names)
}

/// Follows `path` as under `chroot`. Returns the last directory on it, and the names after that.
fn walk(tree: &Tree, path: &[&[u8]]) -> Result<(Id, Vec<Vec<u8>>), Problem> {
    let mut pending: Vec<&[u8]> = path.iter().rev().copied().collect();
    let (mut directory, mut missing, mut symlinks) = (ROOT, Vec::new(), 0);
    while let Some(name) = pending.pop() {
        match name {
            b"" | b"." => {}
            b".." => {
                if missing.pop().is_none()
                    && let Content::Directory { parent, .. } = tree.node(directory).content
                {
                    directory = parent;
                }
            }
            _ if !missing.is_empty() => missing.push(name.into()),
            _ => match tree.child(directory, name).map(|id| (id, &tree.node(id).content)) {
                Some((id, Content::Directory { .. })) => directory = id,
                Some((_, Content::Symlink(_))) if symlinks == MOST_SYMLINKS => {
                    return Err(Problem::Loop);
                }
                Some((_, Content::Symlink(target))) => {
                    symlinks += 1;
                    directory = if target.starts_with(b"/") { ROOT } else { directory };
                    pending.extend(target.rsplit(|byte| *byte == b'/'));
                }
                _ => missing.push(name.into()),
            },
        }
    }
    Ok((directory, missing))
}

/// A hard link to a symbolic link is a link to that itself, so the last name is not followed.
fn link_target(tree: &Tree, link: &[u8]) -> Result<Id, Problem> {
    let path = components(link).map_err(|problem| match problem {
        Problem::Escapes => Problem::LinkEscapes(shown(link)),
        other => other,
    })?;
    let absent = || Problem::LinkTarget(shown(link));
    let (name, parents) = path.split_last().ok_or_else(absent)?;
    let (directory, missing) = walk(tree, parents)?;
    let target = tree.child(directory, name).filter(|_| missing.is_empty());
    target.filter(|id| !tree.node(*id).is_directory()).ok_or_else(absent)
}

fn attributes(entry: &Entry) -> Result<Attributes, Problem> {
    // Overlayfs would obey the first kind, and labels belong to the machine that built the image.
    let xattrs = entry.xattrs.iter().filter(|(name, _)| {
        !name.starts_with(b"trusted.overlay.") && name.as_slice() != b"security.selinux"
    });
    Ok(Attributes {
        mode: if entry.kind.is_symlink() { 0o777 } else { entry.mode },
        uid: entry.uid.try_into().map_err(|_| Problem::Number)?,
        gid: entry.gid.try_into().map_err(|_| Problem::Number)?,
        mtime: entry.mtime,
        xattrs: erofs::encode_xattrs(xattrs).ok_or(Problem::Xattr)?,
    })
}

fn store(entry: &Entry, data: &mut dyn Read, disk: &mut Disk<'_>) -> Result<Content, Cause> {
    let block = if entry.size == 0 { 0 } else { disk.next_block()? };
    disk.check_room(entry.size)?;
    let start = disk.length();
    for &(offset, length) in &entry.extents {
        disk.skip_to(start + offset)?;
        disk.copy(data, length)?;
    }
    disk.skip_to(start + entry.size)?;
    Ok(Content::File { block, size: entry.size })
}

fn special(entry: &Entry) -> Result<Content, Problem> {
    let device = erofs::encode_device(entry.device).ok_or(Problem::Number)?;
    let is_target = (1..=LONGEST_PATH).contains(&entry.link.len()) && !entry.link.contains(&0);
    match entry.kind {
        EntryType::Symlink if is_target => Ok(Content::Symlink(entry.link.as_slice().into())),
        EntryType::Symlink => Err(Problem::Name),
        // Overlayfs would take this device for a whiteout, so an empty file keeps its place.
        EntryType::Char if device == 0 => Ok(Content::File { block: 0, size: 0 }),
        EntryType::Char => Ok(Content::CharDevice(device)),
        EntryType::Block => Ok(Content::BlockDevice(device)),
        EntryType::Fifo => Ok(Content::Fifo),
        other => Err(Problem::Type(other.as_byte().into())),
    }
}
