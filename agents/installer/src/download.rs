//! Gets a package from the first of its mirrors that has it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use topcluster_addl::Package;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use crate::error::naming;
use crate::{files, ftp};

/// Before each round of the mirrors.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2)];
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_TRANSFER: Duration = Duration::from_secs(3600);
/// Where Debian, Red Hat and SUSE keep the authorities that the machine trusts.
const AUTHORITY_FILES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];

/// What went wrong at each mirror.
#[derive(Debug, thiserror::Error)]
#[error("cannot download {}", describe(.failures))]
pub struct DownloadError {
    failures: Vec<(String, io::Error)>,
}

fn describe(failures: &[(String, io::Error)]) -> String {
    let each: Vec<_> = failures.iter().map(|(url, cause)| format!("{url}: {cause}")).collect();
    if each.is_empty() { "a package that has no URL".to_owned() } else { each.join("; nor ") }
}

/// Replaces the contents of `into`. A mirror is tried again unless it refused, lacks the file or
/// sent one with the wrong checksum. `file:` URLs are read with the caller's rights.
pub fn download(package: &Package, into: &mut File) -> Result<(), DownloadError> {
    let mut failures = Vec::new();
    let mut mirrors: Vec<&String> = package.urls.iter().collect();
    for (round, pause) in (1..).zip(PAUSES) {
        if !mirrors.is_empty() {
            thread::sleep(pause);
        }
        for url in std::mem::take(&mut mirrors) {
            match attempt(url, package.sha256.as_deref(), into) {
                Ok(()) => return Ok(()),
                Err(cause) if round < PAUSES.len() && may_pass(&cause) => mirrors.push(url),
                Err(cause) => failures.push((without_password(url), cause)),
            }
        }
    }
    Err(DownloadError { failures })
}

fn may_pass(cause: &io::Error) -> bool {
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

fn attempt(url: &str, sha256: Option<&str>, file: &mut File) -> io::Result<()> {
    file.set_len(0)?;
    file.rewind()?;
    let mut into = Hashing { file, hasher: Sha256::new() };
    match url.split_once("://") {
        Some(("http" | "https", _)) => http(url, &mut into)?,
        Some(("ftp", _)) => ftp::retrieve(url, &mut into, PATIENCE)?,
        Some(("file", path)) => {
            let path = percent_decode_str(path).decode_utf8_lossy();
            if !Path::new(&*path).metadata()?.is_file() {
                return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
            }
            io::copy(&mut File::open(&*path)?, &mut into)?;
        }
        _ => return Err(io::Error::new(ErrorKind::InvalidInput, "use http, https, ftp or file")),
    }
    sha256.map_or(Ok(()), |expected| files::matches(into.hasher, expected))
}

/// The machine's own, since a site's mirror often has a certificate of the site's authority.
pub fn authorities() -> io::Result<RootCerts> {
    let usual = || AUTHORITY_FILES.iter().map(PathBuf::from).find(|file| file.exists());
    let Some(file) = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from).or_else(usual) else {
        return Ok(RootCerts::WebPki);
    };
    let pem = fs::read(&file).map_err(naming(&file))?;
    let certificates = parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    Ok(certificates.into())
}

fn http(url: &str, into: &mut dyn Write) -> io::Result<()> {
    let config = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(authorities()?).build())
        .timeout_resolve(Some(PATIENCE))
        .timeout_connect(Some(PATIENCE))
        .timeout_recv_response(Some(PATIENCE * 2))
        .timeout_recv_body(Some(LONGEST_TRANSFER))
        .user_agent(concat!("topcluster/", env!("CARGO_PKG_VERSION")));
    let response = config.build().new_agent().get(url).call().map_err(|error| match error {
        ureq::Error::StatusCode(408 | 429 | 500..) => io::Error::other(error),
        ureq::Error::StatusCode(_) => io::Error::new(ErrorKind::NotFound, error),
        ureq::Error::Http(_) | ureq::Error::BadUri(_) => {
            io::Error::new(ErrorKind::InvalidInput, error)
        }
        other => other.into_io(),
    })?;
    io::copy(&mut response.into_body().into_reader(), into).map(drop)
}

struct Hashing<'a> {
    file: &'a mut File,
    hasher: Sha256,
}

impl Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
