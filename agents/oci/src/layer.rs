//! Writes a tree that may be in use as one uncompressed layer.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::blocks::Blocks;
use crate::error::SaveError;
use crate::header::{Header, RECORD, padding};

/// What is stored in place of what the tree has at a path.
#[derive(Clone, Copy)]
pub(crate) enum Exception<'a> {
    EmptyDirectory,
    Nothing,
    Contents(&'a [u8]),
}

pub(crate) type Exceptions<'a> = HashMap<&'a Path, Exception<'a>>;

/// Returns the layer's SHA-256. `archive` is the file being written, which may lie in the tree.
pub(crate) fn write(
    root: &Path,
    exceptions: &Exceptions<'_>,
    archive: &Metadata,
    out: &mut Blocks<'_>,
) -> Result<String, SaveError> {
    let mut layer = Layer {
        root,
        exceptions,
        archive: (archive.dev(), archive.ino()),
        first_names: HashMap::new(),
        pending: vec![PathBuf::new()],
        buffer: vec![0; 256 << 10],
        out: Output { blocks: out, hash: Sha256::new() },
    };
    while let Some(name) = layer.pending.pop() {
        match layer.add(&name) {
            Err(SaveError::Read { cause, .. }) if is_gone(&cause) && name.parent().is_some() => {}
            outcome => outcome?,
        }
    }
    layer.out.write(&[0; 2 * RECORD])?;
    Ok(hex::encode(layer.out.hash.finalize()))
}

struct Output<'a, 'b> {
    blocks: &'a mut Blocks<'b>,
    hash: Sha256,
}

impl Output<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> Result<(), SaveError> {
        self.hash.update(bytes);
        self.blocks.write(bytes)
    }

    fn header(&mut self, name: &Path, header: &Header) -> Result<(), SaveError> {
        let name = if name.parent().is_none() { b"." } else { name.as_os_str().as_bytes() };
        let slash = if header.kind.is_dir() { "/" } else { "" };
        self.write(&header.encode(&[name, slash.as_bytes()].concat()))
    }
}

struct Layer<'a, 'b> {
    root: &'a Path,
    exceptions: &'a Exceptions<'a>,
    archive: (u64, u64),
    first_names: HashMap<(u64, u64), PathBuf>,
    pending: Vec<PathBuf>,
    buffer: Vec<u8>,
    out: Output<'a, 'b>,
}

impl Layer<'_, '_> {
    /// Whatever can show that `name` is gone is read before its header is written.
    fn add(&mut self, name: &Path) -> Result<(), SaveError> {
        if let Some(exception) = self.exceptions.get(name) {
            return self.add_instead(name, *exception);
        }
        let path = self.root.join(name);
        let failed = |cause| SaveError::Read { path: path.clone(), cause };
        let (found, file) = open(&path).map_err(failed)?;
        let id = (found.dev(), found.ino());
        let Some(kind) = kind_of(&found).filter(|_| id != self.archive) else { return Ok(()) };
        let mut header = Header::of(kind, &found);
        header.xattrs = xattrs_of(&path).map_err(failed)?;
        if kind.is_symlink() {
            header.link = fs::read_link(&path).map_err(failed)?.into_os_string().into_vec();
        }
        if kind.is_dir() {
            let children = self.children(name, &path).map_err(failed)?;
            self.pending.extend(children.iter().rev().map(|child| name.join(child)));
        } else if found.nlink() > 1 {
            match self.first_names.entry(id) {
                Entry::Occupied(first) => {
                    (header.kind, header.size) = (EntryType::Link, 0);
                    header.link = first.get().as_os_str().as_bytes().into();
                }
                Entry::Vacant(first) => drop(first.insert(name.into())),
            }
        }
        self.out.header(name, &header)?;
        file.map_or(Ok(()), |file| self.copy(&file, header.size, &path))
    }

    fn add_instead(&mut self, name: &Path, exception: Exception<'_>) -> Result<(), SaveError> {
        match exception {
            Exception::Nothing => Ok(()),
            Exception::EmptyDirectory => {
                let is_temporary = name == Path::new("tmp") || name == Path::new("var/tmp");
                let mode = if is_temporary { 0o1777 } else { 0o755 };
                self.out.header(name, &Header::new(EntryType::Directory, mode, 0))
            }
            Exception::Contents(contents) => {
                let path = self.root.join(name);
                let mut header = Header::new(EntryType::Regular, 0o644, 0);
                if let Some(found) = path.symlink_metadata().ok().filter(Metadata::is_file) {
                    header = Header::of(EntryType::Regular, &found);
                    header.xattrs = xattrs_of(&path).unwrap_or_default();
                }
                header.size = contents.len() as u64;
                self.out.header(name, &header)?;
                self.out.write(contents)?;
                self.out.write(padding(header.size))
            }
        }
    }

    fn children(&self, name: &Path, path: &Path) -> io::Result<BTreeSet<OsString>> {
        let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<io::Result<BTreeSet<_>>>()?;
        // A layer has no way to hold such a name: it would be read as a whiteout.
        names.retain(|name| !name.as_bytes().starts_with(b".wh."));
        for (path, exception) in self.exceptions {
            if matches!(exception, Exception::Contents(_)) && path.parent() == Some(name) {
                names.extend(path.file_name().map(Into::into));
            }
        }
        Ok(names)
    }

    /// Writes exactly the `size` that the header states, with zeros if the file has shrunk.
    fn copy(&mut self, file: &File, size: u64, path: &Path) -> Result<(), SaveError> {
        let mut contents = file.chain(io::repeat(0));
        let mut left = size;
        while left > 0 {
            let length = left.min(self.buffer.len() as u64);
            let part = &mut self.buffer[..length as usize];
            // The header is out, so this must not pass for a file that is gone.
            let failed =
                |cause| SaveError::Read { path: path.into(), cause: io::Error::other(cause) };
            contents.read_exact(part).map_err(failed)?;
            self.out.write(part)?;
            left -= length;
        }
        self.out.write(padding(size))
    }
}

/// Opens `path` if it is a regular file, in a way that is harmless if it has just become another kind.
fn open(path: &Path) -> io::Result<(Metadata, Option<File>)> {
    let found = path.symlink_metadata()?;
    if !found.is_file() {
        return Ok((found, None));
    }
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    Ok((file.metadata()?, Some(file)))
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
}

fn kind_of(file: &Metadata) -> Option<EntryType> {
    match file.mode() & libc::S_IFMT {
        libc::S_IFREG => Some(EntryType::Regular),
        libc::S_IFDIR => Some(EntryType::Directory),
        libc::S_IFLNK => Some(EntryType::Symlink),
        libc::S_IFCHR => Some(EntryType::Char),
        libc::S_IFBLK => Some(EntryType::Block),
        libc::S_IFIFO => Some(EntryType::Fifo),
        _ => None,
    }
}

fn xattrs_of(path: &Path) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let names = match xattr::list(path) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(Vec::new()),
        names => names?,
    };
    let mut xattrs = Vec::new();
    for name in names {
        // The key of a PAX record ends at the first `=`.
        if !name.as_bytes().starts_with(b"trusted.overlay.") && !name.as_bytes().contains(&b'=') {
            xattrs.extend(xattr::get(path, &name)?.map(|value| (name.into_vec(), value)));
        }
    }
    xattrs.sort();
    Ok(xattrs)
}
