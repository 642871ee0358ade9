//! PAX headers: records of the form `LENGTH KEY=VALUE\n`, whose values may be any bytes.

use std::str::FromStr;

use super::entry::{Entry, Time};
use crate::error::Cause;

pub(super) type Record<'a> = (&'a [u8], &'a [u8]);

pub(super) fn records(mut header: &[u8]) -> Result<Vec<Record<'_>>, Cause> {
    let mut records = Vec::new();
    while header.first().is_some_and(|byte| *byte != 0) {
        let (record, rest) = split(header).ok_or(Cause::damaged("a PAX header is malformed"))?;
        records.push(record);
        header = rest;
    }
    Ok(records)
}

fn split(header: &[u8]) -> Option<(Record<'_>, &[u8])> {
    let space = header.iter().position(|byte| *byte == b' ')?;
    let (record, rest) = header.split_at_checked(number(&header[..space]).ok()?)?;
    let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
    let equals = record.iter().position(|byte| *byte == b'=')?;
    Some(((&record[..equals], &record[equals + 1..]), rest))
}

pub(super) fn apply(records: &[Record<'_>], entry: &mut Entry) -> Result<(), Cause> {
    for &(key, value) in records {
        if let Some(name) = key.strip_prefix(b"SCHILY.xattr.") {
            entry.xattrs.insert(name.into(), value.into());
        }
        match key {
            _ if value.is_empty() => {}
            b"path" => entry.path = value.into(),
            b"linkpath" => entry.link = value.into(),
            b"uid" => entry.uid = number(value)?,
            b"gid" => entry.gid = number(value)?,
            b"size" => entry.size = number(value)?,
            b"mtime" => entry.mtime = time(value).ok_or(Cause::damaged("a time is malformed"))?,
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn number<T: FromStr>(text: &[u8]) -> Result<T, Cause> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| Cause::damaged("a number in a tar header is malformed"))
}

/// Nanoseconds count forwards, also before 1970: -1.25 is -2 s and 750,000,000 ns.
fn time(text: &[u8]) -> Option<Time> {
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let seconds: i64 = whole.parse().ok()?;
    let nanoseconds: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    if whole.starts_with('-') && nanoseconds > 0 {
        let nanoseconds = 1_000_000_000 - nanoseconds;
        return Some(Time { seconds: seconds.checked_sub(1)?, nanoseconds });
    }
    Some(Time { seconds, nanoseconds })
}
