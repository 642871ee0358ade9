//! Reading the files that users name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{CliError, Result};

/// Reads at most one byte past the limit, which is enough to tell that a file is too large.
pub(crate) fn read_limited(file: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(file).and_then(|opened| opened.take(limit + 1).read_to_end(&mut bytes));
    read.map_err(CliError::unreadable(file))?;
    Ok(bytes)
}
