//! A file of sections, each a run of AES-GCM pieces that ends with an empty one.
//!
//! A piece is its length, its bytes and its tag. Its number is its nonce, so pieces can be neither
//! changed, moved nor left out. A key seals one file.

use std::fs::File;
use std::io::{self, Read};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use super::read_ahead::ReadAhead;
use super::write_behind::WriteBehind;

const MAGIC: &[u8] = b"TopCluster checkpoint 1\n";
/// Small enough to stay in a processor's cache between the pipe, the cipher and the file.
pub(super) const PIECE_BYTES: usize = 256 << 10;
const LENGTH_BYTES: usize = 4;
const TAG_BYTES: usize = 16;

pub(super) struct Sealed<F> {
    file: F,
    key: LessSafeKey,
    pieces: u64,
    buffer: Vec<u8>,
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it has been changed, cut short or damaged")
}

impl<F> Sealed<F> {
    fn new(file: F, key: &str) -> io::Result<Self> {
        let key = hex::decode(key).ok().and_then(|key| UnboundKey::new(&AES_256_GCM, &key).ok());
        let key = LessSafeKey::new(key.ok_or_else(damaged)?);
        let buffer = vec![0; LENGTH_BYTES + PIECE_BYTES + TAG_BYTES];
        Ok(Self { file, key, pieces: 0, buffer })
    }

    fn next_nonce(&mut self) -> Nonce {
        self.pieces += 1;
        let mut nonce = [0; 12];
        nonce[..8].copy_from_slice(&self.pieces.to_le_bytes());
        Nonce::assume_unique_for_key(nonce)
    }
}

impl Sealed<WriteBehind> {
    pub(super) fn create(file: File, key: &str) -> io::Result<Self> {
        let mut file = WriteBehind::new(file);
        file.append(MAGIC)?;
        Self::new(file, key)
    }

    pub(super) fn write_section(&mut self, mut from: impl Read) -> io::Result<()> {
        loop {
            let nonce = self.next_nonce();
            let (head, body) = self.buffer.split_at_mut(LENGTH_BYTES);
            let count = from.read(&mut body[..PIECE_BYTES])?;
            head.copy_from_slice(&(count as u32).to_le_bytes());
            let tag = self.key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut body[..count]);
            body[count..][..TAG_BYTES].copy_from_slice(tag.map_err(|_| damaged())?.as_ref());
            self.file.append(&self.buffer[..LENGTH_BYTES + count + TAG_BYTES])?;
            if count == 0 {
                return Ok(());
            }
        }
    }

    /// Returns the file's length once all of it is on the storage.
    pub(super) fn finish(self) -> io::Result<u64> {
        self.file.finish()
    }
}

impl Sealed<ReadAhead> {
    pub(super) fn open(file: File, key: &str) -> io::Result<Self> {
        let (mut file, mut magic) = (ReadAhead::new(file), [0; MAGIC.len()]);
        fill(&mut file, &mut magic)?;
        if magic == MAGIC { Self::new(file, key) } else { Err(damaged()) }
    }

    /// Is empty at the end of a section.
    pub(super) fn read_piece(&mut self) -> io::Result<&[u8]> {
        let (mut length, nonce) = ([0; LENGTH_BYTES], self.next_nonce());
        fill(&mut self.file, &mut length)?;
        let piece = self.buffer.get_mut(..u32::from_le_bytes(length) as usize + TAG_BYTES);
        let piece = piece.ok_or_else(damaged)?;
        fill(&mut self.file, piece)?;
        Ok(self.key.open_in_place(nonce, Aad::empty(), piece).map_err(|_| damaged())?)
    }
}

fn fill(file: &mut ReadAhead, buffer: &mut [u8]) -> io::Result<()> {
    file.read_exact(buffer).map_err(|error| {
        if error.kind() == io::ErrorKind::UnexpectedEof { damaged() } else { error }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

    fn sections(bytes: &[u8], key: &str) -> io::Result<[Vec<u8>; 2]> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        let (mut sealed, mut sections) = (Sealed::open(file.reopen()?, key)?, [vec![], vec![]]);
        for section in &mut sections {
            while let piece @ [_, ..] = sealed.read_piece()? {
                section.extend(piece);
            }
        }
        Ok(sections)
    }

    #[test]
    fn only_the_whole_and_unchanged_file_opens_and_only_with_its_key() {
        let contents = [b"a secret".repeat(PIECE_BYTES / 4), b"more".to_vec()];
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut sealed = Sealed::create(file.reopen().unwrap(), KEY).unwrap();
        contents.iter().for_each(|section| sealed.write_section(&section[..]).unwrap());
        sealed.finish().unwrap();
        let whole = std::fs::read(&file).unwrap();
        assert_eq!(sections(&whole, KEY).unwrap(), contents);
        assert!(!whole.windows(8).any(|bytes| bytes == b"a secret"));

        let is_refused = |bytes: &[u8], key: &str| {
            sections(bytes, key).is_err_and(|error| error.kind() == io::ErrorKind::InvalidData)
        };
        assert!(is_refused(&whole, &KEY.replace('f', "e")));
        for at in [0, MAGIC.len(), MAGIC.len() + 3, 1000, whole.len() - 1] {
            let mut changed = whole.clone();
            changed[at] ^= 0x40;
            assert!(is_refused(&changed, KEY) && is_refused(&whole[..at], KEY), "{at}");
        }
        let (mut swapped, piece) = (whole, LENGTH_BYTES + PIECE_BYTES + TAG_BYTES);
        swapped[MAGIC.len()..][..2 * piece].rotate_left(piece);
        assert!(is_refused(&swapped, KEY));
    }
}
