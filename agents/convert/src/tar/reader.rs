//! Goes from one entry of a tar stream to the next.

use std::io::{self, Read};

use tar::{EntryType, Header};

use super::entry::{Entry, RECORD, Time};
use super::{pax, sparse};
use crate::error::Cause;

const LONGEST_EXTENSION: usize = 1 << 20;

pub(crate) trait Source: Read {
    /// Passes over `length` bytes, or fewer at the end, and returns how many.
    fn skip(&mut self, length: u64) -> io::Result<u64>;
}

/// A source that can skip only by reading.
pub(crate) struct Stream<R>(pub(crate) R);

impl<R: Read> Read for Stream<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<R: Read> Source for Stream<R> {
    fn skip(&mut self, length: u64) -> io::Result<u64> {
        io::copy(&mut self.take(length), &mut io::sink())
    }
}

/// Reading from it gives the contents of the current entry.
pub(crate) struct Reader<S> {
    source: S,
    unread: u64,
    padding: u64,
}

impl<S: Source> Reader<S> {
    pub(crate) fn new(source: S) -> Self {
        Self { source, unread: 0, padding: 0 }
    }

    pub(crate) fn source(&self) -> &S {
        &self.source
    }

    pub(crate) fn next(&mut self) -> Result<Option<Entry>, Cause> {
        let (mut pax, mut path, mut link) = (None, None, None);
        while let Some(header) = self.header()? {
            match header.entry_type().as_byte() {
                b'x' => pax = Some(self.extension(&header)?),
                b'L' => path = Some(until_nul(self.extension(&header)?)),
                b'K' => link = Some(until_nul(self.extension(&header)?)),
                // Container tools apply neither global headers nor volume labels.
                b'g' | b'V' => drop(self.extension(&header)?),
                _ => {
                    let mut entry = decode(&header)?;
                    entry.path = path.unwrap_or(entry.path);
                    entry.link = link.unwrap_or(entry.link);
                    return self.complete(entry, &header, &pax.unwrap_or_default()).map(Some);
                }
            }
        }
        if pax.or(path).or(link).is_some() { Err(Cause::Truncated) } else { Ok(None) }
    }

    /// Some tools end a layer right after its last contents, without padding or an end marker.
    fn header(&mut self) -> Result<Option<Header>, Cause> {
        if self.source.skip(self.unread.saturating_add(self.padding))? < self.unread {
            return Err(Cause::Truncated);
        }
        self.expect(0);
        let mut record = Vec::with_capacity(RECORD as usize);
        self.source.by_ref().take(RECORD).read_to_end(&mut record)?;
        match record {
            _ if record.iter().all(|byte| *byte == 0) => Ok(None),
            _ if is_header(&record) => Ok(Some(Header::from_byte_slice(&record).clone())),
            _ if record.len() < RECORD as usize => Err(Cause::Truncated),
            _ => Err(Cause::damaged("a tar header has a wrong checksum")),
        }
    }

    fn expect(&mut self, size: u64) {
        (self.unread, self.padding) = (size, size.wrapping_neg() % RECORD);
    }

    fn extension(&mut self, header: &Header) -> Result<Vec<u8>, Cause> {
        let size = unsigned(&header.as_old().size)?;
        if size > LONGEST_EXTENSION as u64 {
            return Err(Cause::Limit { most: LONGEST_EXTENSION, what: "bytes in a tar header" });
        }
        self.expect(size);
        let mut bytes = vec![0; size as usize];
        self.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn complete(&mut self, mut entry: Entry, header: &Header, pax: &[u8]) -> Result<Entry, Cause> {
        let records = pax::records(pax)?;
        pax::apply(&records, &mut entry)?;
        match header.as_old().linkflag[0] {
            0 if entry.path.ends_with(b"/") => (entry.kind, entry.size) = (EntryType::Directory, 0),
            // Links, devices, directories and FIFOs have no contents, whatever size they state.
            b'1'..=b'6' => entry.size = 0,
            b'7' | b'S' => entry.kind = EntryType::Regular,
            _ => {}
        }
        self.expect(entry.size);
        entry.extents = vec![(0, entry.size)];
        match header.as_gnu().filter(|_| header.entry_type().is_gnu_sparse()) {
            Some(header) => sparse::read_gnu(header, &mut self.source, &mut entry)?,
            None => sparse::read_pax(&records, self, &mut entry)?,
        }
        Ok(entry)
    }
}

impl<S: Source> Read for Reader<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.by_ref().take(self.unread).read(buffer)?;
        self.unread -= count as u64;
        Ok(count)
    }
}

/// The checksum counts its own field as spaces, and old programs summed signed bytes.
pub(crate) fn is_header(record: &[u8]) -> bool {
    if record.len() != RECORD as usize {
        return false;
    }
    let bytes = || record[..148].iter().chain(&[b' '; 8]).chain(&record[156..]);
    signed(&record[148..156]).is_ok_and(|sum| {
        sum == bytes().map(|byte| i64::from(*byte)).sum::<i64>()
            || sum == bytes().map(|byte| i64::from(*byte as i8)).sum::<i64>()
    })
}

fn decode(header: &Header) -> Result<Entry, Cause> {
    let (fields, kind) = (header.as_old(), header.entry_type());
    let device = match kind {
        EntryType::Char | EntryType::Block => {
            (unsigned(&header.as_bytes()[329..337])?, unsigned(&header.as_bytes()[337..345])?)
        }
        _ => (0, 0),
    };
    Ok(Entry {
        kind,
        path: header.path_bytes().into(),
        link: header.link_name_bytes().unwrap_or_default().into(),
        mode: (signed(&fields.mode)? & 0o7777) as u16,
        uid: unsigned(&fields.uid)?,
        gid: unsigned(&fields.gid)?,
        mtime: Time { seconds: signed(&fields.mtime)?, nanoseconds: 0 },
        device,
        xattrs: Default::default(),
        size: unsigned(&fields.size)?,
        extents: Vec::new(),
    })
}

/// A field is octal and may be blank, or has its top bit set and is in two's complement.
fn signed(field: &[u8]) -> Result<i64, Cause> {
    let number = match field {
        [first @ 0x80..=0xff, rest @ ..] => {
            let top = i128::from((first << 1) as i8 >> 1);
            rest.iter().fold(top, |sum, byte| sum << 8 | i128::from(*byte)).try_into().ok()
        }
        _ => match field.split(|byte| b" \0".contains(byte)).find(|digits| !digits.is_empty()) {
            Some(digits) => {
                str::from_utf8(digits).ok().and_then(|it| i64::from_str_radix(it, 8).ok())
            }
            None => Some(0),
        },
    };
    number.ok_or_else(|| Cause::damaged("a number in a tar header is malformed"))
}

fn unsigned(field: &[u8]) -> Result<u64, Cause> {
    signed(field)?.try_into().map_err(|_| Cause::damaged("a number in a tar header is negative"))
}

fn until_nul(mut name: Vec<u8>) -> Vec<u8> {
    name.truncate(name.iter().position(|byte| *byte == 0).unwrap_or(name.len()));
    name
}
