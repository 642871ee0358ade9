//! Reading the TOML files of sites and runs.

use serde::de::DeserializeOwned;

use crate::error::{Cause, Result};

/// The limit on a model, a site file or a file of runs.
pub const MAX_FILE_BYTES: usize = 1 << 20;

pub(crate) fn line_at(bytes: &[u8], offset: usize) -> u32 {
    bytes.iter().take(offset).filter(|byte| **byte == b'\n').count() as u32 + 1
}

pub(crate) fn read_toml<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Cause::limit("the file's size in bytes", MAX_FILE_BYTES).at(0));
    }
    toml::from_slice(bytes).map_err(|error| {
        let line = error.span().map_or(0, |span| line_at(bytes, span.start));
        let kinds = [("f64", "a number"), ("u32", "a count"), ("usize", "a count")];
        let message =
            kinds.iter().fold(error.message().trim().to_owned(), |text, (kind, words)| {
                text.replace(&format!("expected {kind}"), &format!("expected {words}"))
            });
        Cause::Toml(message).at(line)
    })
}
