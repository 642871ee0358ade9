//! The table of an archive's members.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::rc::Rc;

use tar::EntryType;

use super::cursor::Cursor;
use crate::digest::Digest;
use crate::error::{Cause, shown};
use crate::image::{Blob, Blobs};
use crate::manifest::{LONGEST_DOCUMENT, read_document};
use crate::tar::{Reader, is_header};

const MOST_MEMBERS: usize = 100_000;
const LONGEST_NAME: usize = 255;
const MOST_LINKS: usize = 16;
/// So much JSON is kept from a compressed archive, to spare a pass over it for each document.
const MOST_KEPT: usize = 16 << 20;

enum Member {
    File(Stored),
    Link(String),
}

#[derive(Clone)]
struct Stored {
    offset: u64,
    size: u64,
    kept: Option<Rc<[u8]>>,
}

pub(crate) struct Archive {
    cursor: Cursor,
    members: HashMap<String, Member>,
}

impl Archive {
    pub(crate) fn open(file: File) -> Result<Self, Cause> {
        let file = Rc::new(file);
        let mut first = Vec::new();
        Cursor::new(file.clone())?.take(512).read_to_end(&mut first)?;
        if !is_header(&first) {
            return Err(Cause::UnknownFile);
        }
        let members = list(Reader::new(Cursor::new(file.clone())?))?;
        Ok(Self { cursor: Cursor::new(file)?, members })
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.members.contains_key(name)
    }

    pub(super) fn size(&self, name: &str) -> Result<u64, Cause> {
        Ok(self.find(name)?.size)
    }

    pub(super) fn document(&mut self, name: &str) -> Result<Vec<u8>, Cause> {
        read_document(self.read(name)?)
    }

    fn read(&mut self, name: &str) -> Result<Box<dyn Read + '_>, Cause> {
        let Stored { offset, size, kept } = self.find(name)?.clone();
        if let Some(kept) = kept {
            return Ok(Box::new(std::io::Cursor::new(kept)));
        }
        self.cursor.seek(offset)?;
        Ok(Box::new(self.cursor.by_ref().take(size)))
    }

    /// `docker save` stores a layer that occurs twice as a link to the first.
    fn find(&self, name: &str) -> Result<&Stored, Cause> {
        let mut member = self.members.get(&clean(name));
        for _ in 0..MOST_LINKS {
            match member {
                Some(Member::File(stored)) => return Ok(stored),
                Some(Member::Link(target)) => member = self.members.get(target),
                None => break,
            }
        }
        Err(Cause::Missing(shown(name.as_bytes())))
    }
}

impl Blobs for Archive {
    fn manifest(&mut self, digest: Digest) -> Result<Vec<u8>, Cause> {
        self.document(&Blob::path_of(digest))
    }

    fn open(&mut self, blob: &Blob) -> Result<Box<dyn Read + '_>, Cause> {
        Ok(Box::new(self.read(&blob.path)?.take(blob.size)))
    }
}

fn list(mut reader: Reader<Cursor>) -> Result<HashMap<String, Member>, Cause> {
    let (mut members, mut room) = (HashMap::new(), MOST_KEPT);
    for _ in 0..=MOST_MEMBERS {
        let Some(entry) = reader.next()? else { return Ok(members) };
        if entry.path.len().max(entry.link.len()) > LONGEST_NAME {
            continue;
        }
        let [name, link] = [&entry.path, &entry.link].map(|text| String::from_utf8_lossy(text));
        let member = match entry.kind {
            EntryType::Symlink if !link.starts_with('/') => {
                Member::Link(clean(&format!("{name}/../{link}")))
            }
            EntryType::Symlink | EntryType::Link => Member::Link(clean(&link)),
            EntryType::Regular => {
                let (offset, mut kept) = (reader.source().position(), None);
                if reader.source().is_compressed()
                    && entry.size <= room.min(LONGEST_DOCUMENT) as u64
                {
                    let bytes = read_document(&mut reader)?;
                    if matches!(bytes.trim_ascii_start(), [b'{' | b'[', ..]) {
                        room -= bytes.len();
                        kept = Some(bytes.into());
                    }
                }
                Member::File(Stored { offset, size: entry.size, kept })
            }
            _ => continue,
        };
        members.insert(clean(&name), member);
    }
    Err(Cause::Limit { most: MOST_MEMBERS, what: "members of an archive" })
}

fn clean(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            _ => names.push(name),
        }
    }
    names.join("/")
}
