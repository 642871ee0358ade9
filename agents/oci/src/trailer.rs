//! The end of a converted disk: padding, JSON, the JSON's length and a magic number.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};

use serde::{Deserialize, Serialize};

use crate::config::Config;

/// Its last byte is the version of the format.
const MAGIC: [u8; 8] = *b"TCIMAGE1";
const FOOTER: u64 = 16;
const BLOCK: u64 = 4096;
const LONGEST_JSON: u64 = 16 << 20;

/// What follows the file system on a converted disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trailer {
    pub file_system: FileSystem,
    pub config: Config,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileSystem {
    Erofs,
    Squashfs,
}

impl Trailer {
    /// Pads the disk to whole blocks, so that a guest sees the same end as the host.
    pub fn append_to(&self, disk: &mut (impl Write + Seek)) -> io::Result<()> {
        let json = serde_json::to_vec(self)?;
        let length = json.len() as u64;
        if length > LONGEST_JSON {
            return Err(io::Error::new(ErrorKind::InvalidInput, "the configuration is too long"));
        }
        let end = disk.seek(SeekFrom::End(0))? + length + FOOTER;
        let padding = vec![0; (end.next_multiple_of(BLOCK) - end) as usize];
        disk.write_all(&[&padding[..], &json, &length.to_le_bytes(), &MAGIC].concat())
    }

    /// Finds the end by seeking, since a block device has no length in its metadata.
    pub fn read_from(disk: &mut (impl Read + Seek)) -> io::Result<Self> {
        let absent = || io::Error::new(ErrorKind::InvalidData, "the disk is no converted image");
        let footer = disk.seek(SeekFrom::End(0))?.checked_sub(FOOTER).ok_or_else(absent)?;
        let (mut length, mut magic) = ([0; 8], [0; 8]);
        disk.seek(SeekFrom::Start(footer))?;
        disk.read_exact(&mut length)?;
        disk.read_exact(&mut magic)?;
        let length = u64::from_le_bytes(length);
        if magic != MAGIC || length > LONGEST_JSON.min(footer) {
            return Err(absent());
        }
        let mut json = vec![0; length as usize];
        disk.seek(SeekFrom::Start(footer - length))?;
        disk.read_exact(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }
}
