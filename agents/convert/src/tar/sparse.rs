//! The maps of sparse files, in GNU's own header and in its three PAX formats.

use std::io::Read;

use tar::{GnuExtSparseHeader, GnuHeader, GnuSparseHeader};

use super::entry::{Entry, RECORD};
use super::pax::{Record, number};
use crate::error::Cause;

const MOST_EXTENTS: usize = 1 << 18;

pub(super) fn read_gnu(
    header: &GnuHeader,
    source: &mut dyn Read,
    entry: &mut Entry,
) -> Result<(), Cause> {
    let mut map = Vec::new();
    let mut add = |extents: &[GnuSparseHeader]| {
        for extent in extents.iter().filter(|extent| !extent.is_empty()) {
            map.extend([extent.offset()?, extent.length()?]);
        }
        check_count(map.len() / 2)
    };
    add(&header.sparse)?;
    let mut has_more = header.is_extended();
    while has_more {
        let mut more = GnuExtSparseHeader::new();
        source.read_exact(more.as_mut_bytes())?;
        add(&more.sparse)?;
        has_more = more.is_extended();
    }
    set(entry, &map, header.real_size()?)
}

/// Leaves an entry that is not sparse as it is.
pub(super) fn read_pax(
    records: &[Record<'_>],
    contents: &mut dyn Read,
    entry: &mut Entry,
) -> Result<(), Cause> {
    let (mut map, mut size, mut is_in_contents) = (Vec::new(), None, false);
    for &(key, value) in records {
        match key.strip_prefix(b"GNU.sparse.").unwrap_or_default() {
            b"name" => entry.path = value.into(),
            b"size" | b"realsize" => size = Some(number(value)?),
            b"major" => is_in_contents = value == b"1",
            b"offset" | b"numbytes" => map.push(number(value)?),
            b"map" if !value.is_empty() => {
                map = value.split(|byte| *byte == b',').map(number).collect::<Result<_, _>>()?;
            }
            _ => {}
        }
    }
    let Some(size) = size else { return Ok(()) };
    if is_in_contents {
        map = read_lines(contents, &mut entry.size)?;
    }
    set(entry, &map, size)
}

/// Reads a count and that many pairs, one number a line, and takes their records off `stored`.
fn read_lines(contents: &mut dyn Read, stored: &mut u64) -> Result<Vec<u64>, Cause> {
    let (mut numbers, mut line) = (Vec::<u64>::new(), Vec::new());
    loop {
        let mut record = [0; RECORD as usize];
        contents.read_exact(&mut record)?;
        *stored = stored.saturating_sub(RECORD);
        for byte in record {
            if byte != b'\n' && line.len() <= 20 {
                line.push(byte);
                continue;
            }
            numbers.push(number(&line)?);
            line.clear();
            check_count(numbers[0] as usize)?;
            if numbers.len() as u64 > 2 * numbers[0] {
                return Ok(numbers.split_off(1));
            }
        }
    }
}

fn check_count(extents: usize) -> Result<(), Cause> {
    let limit = Cause::Limit { most: MOST_EXTENTS, what: "parts in a sparse file" };
    if extents > MOST_EXTENTS { Err(limit) } else { Ok(()) }
}

/// Until now, the entry's size is what the stream holds of it.
fn set(entry: &mut Entry, map: &[u64], size: u64) -> Result<(), Cause> {
    let malformed = || Cause::damaged("the map of a sparse file is malformed");
    entry.extents = map.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
    let (mut end, mut stored) = (0, 0);
    for &(offset, length) in &entry.extents {
        end = offset.checked_add(length).filter(|_| offset >= end).ok_or_else(malformed)?;
        stored += length;
    }
    if end > size || stored != entry.size {
        return Err(malformed());
    }
    entry.size = size;
    Ok(())
}
