//! A log's lines as text, read as they come so that its size does not matter.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::ReplayError;

/// A PBS record names every host of its job, so lines can be long.
const MAX_LINE_BYTES: usize = 16 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) struct Lines<'a> {
    file: &'a Path,
    text: BufReader<Box<dyn Read>>,
}

impl<'a> Lines<'a> {
    pub(super) fn open(file: &'a Path) -> Result<Self, ReplayError> {
        let unreadable = ReplayError::unreadable(file);
        let mut raw = BufReader::new(File::open(file).map_err(&unreadable)?);
        let bytes: Box<dyn Read> = match raw.fill_buf().map_err(&unreadable)? {
            start if start.starts_with(&GZIP_MAGIC) => Box::new(MultiGzDecoder::new(raw)),
            _ => Box::new(raw),
        };
        let text = DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes);
        Ok(Self { file, text: BufReader::new(Box::new(text)) })
    }

    /// Gives every line that is not blank, with its number.
    pub(super) fn for_each(
        mut self,
        mut take: impl FnMut(usize, &str) -> Result<(), ReplayError>,
    ) -> Result<(), ReplayError> {
        let (mut bytes, mut number) = (Vec::new(), 0);
        loop {
            bytes.clear();
            let invalid =
                |cause| ReplayError::Invalid { file: self.file.into(), line: number + 1, cause };
            match self.text.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes) {
                Ok(0) => return Ok(()),
                Ok(MAX_LINE_BYTES) => {
                    let most = MAX_LINE_BYTES >> 20;
                    return Err(invalid(format!("a log's line may have at most {most} MiB")));
                }
                Ok(_) => {}
                Err(cause) => return Err(invalid(format!("the file is damaged here: {cause}"))),
            }
            for line in String::from_utf8_lossy(&bytes).trim_end_matches(['\n', '\r']).split('\r') {
                number += 1;
                // Files that were joined have a byte order mark at each seam.
                let line = line.trim_matches(['\u{feff}', '\u{1a}']);
                if !line.trim().is_empty() {
                    take(number, line)?;
                }
            }
        }
    }
}
