//! Gets a package from the first of its mirrors that has it with the right checksum.

use std::fs::File;
use std::io::{self, ErrorKind, Seek};
use std::path::Path;
use std::thread;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use topcluster_addl::Package;

use crate::client::{parse_url, proxied_client};
use crate::error::HttpError;
use crate::{blocking, ftp};

/// The pause before each round of the mirrors.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2)];
const CONNECT_LIMIT: Duration = Duration::from_secs(30);
const ANSWER_LIMIT: Duration = Duration::from_secs(90);
const TRANSFER_LIMIT: Duration = Duration::from_secs(3600);

/// What went wrong at each mirror.
#[derive(Debug, thiserror::Error)]
#[error("cannot download {}", describe(.failures))]
pub struct DownloadError {
    failures: Vec<(String, io::Error)>,
}

impl From<DownloadError> for io::Error {
    fn from(error: DownloadError) -> Self {
        let kind = error.failures.last().map_or(ErrorKind::InvalidInput, |(_, cause)| cause.kind());
        Self::new(kind, error)
    }
}

fn describe(failures: &[(String, io::Error)]) -> String {
    let each: Vec<_> = failures.iter().map(|(url, cause)| format!("{url}: {cause}")).collect();
    if each.is_empty() { "a package that has no URL".to_owned() } else { each.join("; nor ") }
}

/// Replaces the contents of `into`, which must be readable too, and blocks. A mirror is tried again
/// unless it refused, lacks the file or sent one with the wrong checksum. `file:` URLs are read with
/// the caller's rights.
pub fn download(package: &Package, into: &mut File) -> Result<(), DownloadError> {
    let mut failures = Vec::new();
    let mut mirrors: Vec<&String> = package.urls.iter().collect();
    for (round, pause) in (1..).zip(PAUSES) {
        if !mirrors.is_empty() {
            thread::sleep(pause);
        }
        for url in std::mem::take(&mut mirrors) {
            match try_mirror(url, package.sha256.as_deref(), into) {
                Ok(()) => return Ok(()),
                Err(cause) if round < PAUSES.len() && is_transient(&cause) => mirrors.push(url),
                Err(cause) => failures.push((without_password(url), cause)),
            }
        }
    }
    Err(DownloadError { failures })
}

fn is_transient(cause: &io::Error) -> bool {
    use ErrorKind::{InvalidData, InvalidInput, NotFound, PermissionDenied, StorageFull};
    !matches!(cause.kind(), InvalidData | InvalidInput | NotFound | PermissionDenied | StorageFull)
}

fn without_password(url: &str) -> String {
    let hidden = url.split_once("://").and_then(|(scheme, rest)| {
        let at = rest.split('/').next()?.rfind('@')?;
        Some(format!("{scheme}://{}", &rest[at + 1..]))
    });
    hidden.unwrap_or_else(|| url.to_owned())
}

fn try_mirror(url: &str, sha256: Option<&str>, file: &mut File) -> io::Result<()> {
    file.set_len(0)?;
    file.rewind()?;
    match url.split_once("://") {
        Some(("http" | "https", _)) => {
            let client = proxied_client()?.connect_timeout(CONNECT_LIMIT).timeout(TRANSFER_LIMIT);
            let request = client.build().map_err(HttpError::from)?.get(parse_url(url)?);
            io::copy(&mut blocking::get(request, ANSWER_LIMIT)?, file)?;
        }
        Some(("ftp", _)) => ftp::retrieve(&parse_url(url)?, file, CONNECT_LIMIT)?,
        Some(("file", path)) => {
            let path = percent_decode_str(path).decode_utf8_lossy();
            if !Path::new(&*path).metadata()?.is_file() {
                return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
            }
            io::copy(&mut File::open(&*path)?, file)?;
        }
        _ => return Err(io::Error::new(ErrorKind::InvalidInput, "use http, https, ftp or file")),
    }
    verify_checksum(file, sha256)
}

/// Reads `file` from its start. A mismatch is `InvalidData`; without a digest, any file passes.
pub fn verify_checksum(file: &mut File, sha256: Option<&str>) -> io::Result<()> {
    let Some(expected) = sha256 else { return Ok(()) };
    file.rewind()?;
    let mut hasher = Sha256::new();
    io::copy(file, &mut hasher)?;
    let found = hex::encode(hasher.finalize());
    if found.eq_ignore_ascii_case(expected) {
        return Ok(());
    }
    let message = format!("bad checksum: the sha256 is {found}, not {expected}");
    Err(io::Error::new(ErrorKind::InvalidData, message))
}
