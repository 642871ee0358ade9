//! The `#!` line of a program that may be a script.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// As much of a script's first line as Linux reads.
const LINE_BYTES: u64 = 256;

/// The first bytes of a regular file, which hold that line if it has one.
pub(crate) fn start_of(program: &Path) -> Option<Vec<u8>> {
    let (mut start, path) = (Vec::new(), Some(program).filter(|it| it.is_file())?);
    File::open(path).ok()?.take(LINE_BYTES).read_to_end(&mut start).ok()?;
    Some(start)
}

/// Linux reports a script as missing when its interpreter is, as bash often is in a small image.
pub(crate) fn missing(script: &Path) -> Option<OsString> {
    let start = start_of(script)?;
    let line = start.strip_prefix(b"#!")?.trim_ascii_start();
    let interpreter = OsStr::from_bytes(line.split(|byte| b" \t\n".contains(byte)).next()?);
    (!Path::new(interpreter).exists()).then(|| interpreter.into())
}
