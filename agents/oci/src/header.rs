//! The tar header of one entry, after a PAX header if a field does not fit.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use tar::EntryType;

pub(crate) const RECORD: usize = 512;
const LATEST_OCTAL_TIME: i64 = 0o777_7777_7777;

pub(crate) struct Header {
    pub(crate) kind: EntryType,
    pub(crate) mode: u32,
    pub(crate) size: u64,
    pub(crate) link: Vec<u8>,
    pub(crate) xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    owner: (u32, u32),
    mtime: (i64, i64),
    device: u64,
}

impl Header {
    /// The header of something that belongs to root and has no time.
    pub(crate) fn new(kind: EntryType, mode: u32, size: u64) -> Self {
        let (link, xattrs) = Default::default();
        Self { kind, mode, size, link, xattrs, owner: (0, 0), mtime: (0, 0), device: 0 }
    }

    pub(crate) fn of(kind: EntryType, file: &Metadata) -> Self {
        Self {
            owner: (file.uid(), file.gid()),
            mtime: (file.mtime(), file.mtime_nsec()),
            device: file.rdev(),
            ..Self::new(kind, file.mode() & 0o7777, if kind.is_file() { file.len() } else { 0 })
        }
    }

    pub(crate) fn encode(&self, name: &[u8]) -> Vec<u8> {
        let mut pax = Vec::new();
        for (key, value) in [("path", name), ("linkpath", &self.link)] {
            if value.len() > 100 {
                add_record(&mut pax, key.as_bytes(), value);
            }
        }
        if self.mtime.1 != 0 || !(0..=LATEST_OCTAL_TIME).contains(&self.mtime.0) {
            add_record(&mut pax, b"mtime", decimal_time(self.mtime).as_bytes());
        }
        for (name, value) in &self.xattrs {
            add_record(&mut pax, &[b"SCHILY.xattr.", &name[..]].concat(), value);
        }
        let mut bytes = Vec::new();
        if !pax.is_empty() {
            let header = Self::new(EntryType::XHeader, 0o644, pax.len() as u64);
            bytes.extend(header.ustar(b"PaxHeader").as_bytes());
            bytes.extend(&pax);
            bytes.extend(padding(pax.len() as u64));
        }
        bytes.extend(self.ustar(name).as_bytes());
        bytes
    }

    /// Sizes and owners too large for octal are written in base 256, which all readers know.
    fn ustar(&self, name: &[u8]) -> tar::Header {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(self.kind);
        header.set_mode(self.mode);
        header.set_size(self.size);
        header.set_uid(self.owner.0.into());
        header.set_gid(self.owner.1.into());
        header.set_mtime(self.mtime.0.clamp(0, LATEST_OCTAL_TIME).unsigned_abs());
        if let Some(fields) = header.as_ustar_mut() {
            for (field, text) in [(&mut fields.name, name), (&mut fields.linkname, &self.link)] {
                let length = text.len().min(field.len());
                field[..length].copy_from_slice(&text[..length]);
            }
            fields.set_device_major(libc::major(self.device));
            fields.set_device_minor(libc::minor(self.device));
        }
        header.set_cksum();
        header
    }
}

/// The zeros that follow contents of `size` bytes.
pub(crate) fn padding(size: u64) -> &'static [u8] {
    &[0; RECORD][..(size.next_multiple_of(RECORD as u64) - size) as usize]
}

/// A record starts with its own length, which counts the digits of that length.
fn add_record(pax: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    let digits = |number: usize| number.ilog10() as usize + 1;
    let rest = key.len() + value.len() + 3;
    let length = rest + digits(rest + digits(rest));
    pax.extend([format!("{length} ").as_bytes(), key, b"=", value, b"\n"].concat());
}

fn decimal_time((seconds, nanoseconds): (i64, i64)) -> String {
    let time = i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds);
    let sign = if time < 0 { "-" } else { "" };
    format!("{sign}{}.{:09}", time.abs() / 1_000_000_000, time.abs() % 1_000_000_000)
}
