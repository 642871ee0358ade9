//! A log's lines as text, read as they come so that its size does not matter.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::error::{LogError, ReplayError};

/// A PBS record names every host of its job, so lines can be long.
const MAX_LINE_BYTES: usize = 16 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Calls `take` with the number and text of each line that is not blank.
pub(super) fn for_each(
    file: &Path,
    mut take: impl FnMut(usize, &str) -> Result<(), ReplayError>,
) -> Result<(), ReplayError> {
    let unreadable = ReplayError::unreadable(file);
    let mut raw = BufReader::new(File::open(file).map_err(&unreadable)?);
    let bytes: Box<dyn Read> = match raw.fill_buf().map_err(&unreadable)? {
        start if start.starts_with(&GZIP_MAGIC) => Box::new(MultiGzDecoder::new(raw)),
        _ => Box::new(raw),
    };
    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes));
    let (mut bytes, mut number) = (Vec::new(), 0);
    loop {
        bytes.clear();
        let invalid = |cause| ReplayError::Log { file: file.into(), line: number + 1, cause };
        match text.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes) {
            Ok(0) => return Ok(()),
            Ok(MAX_LINE_BYTES) => {
                return Err(invalid(LogError::LineTooLong(MAX_LINE_BYTES >> 20)));
            }
            Ok(_) => {}
            Err(cause) => return Err(invalid(LogError::Damaged(cause))),
        }
        // The lossy conversion is slow even where nothing is lost.
        let text =
            str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Cow::from);
        for line in text.trim_end_matches(['\n', '\r']).split('\r') {
            number += 1;
            // Files that were joined have a byte order mark at each seam.
            let line = line.trim_matches(['\u{feff}', '\u{1a}']);
            if !line.trim().is_empty() {
                take(number, line)?;
            }
        }
    }
}
