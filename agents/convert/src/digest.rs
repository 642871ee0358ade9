//! SHA-256 digests, and checking a stream against one.

use std::fmt;
use std::io::{self, Read};
use std::str::FromStr;

use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use crate::error::{Cause, shown};

/// Only a well-formed digest gets into a URL or a member's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Digest([u8; 32]);

impl Digest {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub(crate) fn from_hex(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }

    pub(crate) fn hex(self) -> String {
        hex::encode(self.0)
    }

    pub(crate) fn check(self, found: Self) -> Result<(), Cause> {
        if self == found {
            return Ok(());
        }
        Err(Cause::Digest { expected: self.to_string(), found: found.to_string() })
    }
}

impl FromStr for Digest {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        let digest = text.strip_prefix("sha256:").and_then(Self::from_hex);
        digest.ok_or_else(|| Cause::Unsupported(format!("the digest {:?}", shown(text.as_bytes()))))
    }
}

impl TryFrom<String> for Digest {
    type Error = Cause;

    fn try_from(text: String) -> Result<Self, Cause> {
        text.parse()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "sha256:{}", self.hex())
    }
}

/// Hashes what passes through it, if there is a digest to expect.
pub(crate) struct Checked<R> {
    source: R,
    expected: Option<Digest>,
    hash: Sha256,
}

impl<R: Read> Checked<R> {
    pub(crate) fn new(source: R, expected: Option<Digest>) -> Self {
        Self { source, expected, hash: Sha256::new() }
    }

    /// Reads what is left, and compares.
    pub(crate) fn finish(mut self) -> Result<(), Cause> {
        let Some(expected) = self.expected else { return Ok(()) };
        io::copy(&mut self, &mut io::sink())?;
        expected.check(Digest(self.hash.finalize().into()))
    }
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        if self.expected.is_some() {
            self.hash.update(&buffer[..count]);
        }
        Ok(count)
    }
}
