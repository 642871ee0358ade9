//! A master on another machine: TLS to it, and proof of who we are.

use std::io;
use std::path::PathBuf;

use hyper::Uri;
use tokio::process::Command;
use topcluster_api::munge_purpose;
use topcluster_fetch::{HttpError, authorities_in, direct_client};

#[derive(Debug, thiserror::Error)]
pub(crate) enum RemoteError {
    #[error("`{0}` is not a master's address, such as https://front.example.org:7410")]
    Address(Uri),
    #[error("name the certificate of the master, or of its authority, in --ca or $TOPCLUSTER_CA")]
    NoAuthority,
    #[error(transparent)]
    Tls(#[from] HttpError),
    #[error("$TOPCLUSTER_TOKEN is not set, and munge made no credential: {0}")]
    NoMunge(io::Error),
    #[error("$TOPCLUSTER_TOKEN is not set, and munge made no credential: {stderr}")]
    MungeFailed { stderr: String },
}

pub(crate) struct Remote {
    pub(crate) address: String,
    pub(crate) http: reqwest::Client,
}

impl Remote {
    pub(crate) fn new(url: Uri, authority: Option<PathBuf>) -> Result<Self, RemoteError> {
        let host = url.host().filter(|_| url.scheme_str().is_none_or(|scheme| scheme == "https"));
        let Some(host) = host else { return Err(RemoteError::Address(url)) };
        let authorities = authorities_in(&authority.ok_or(RemoteError::NoAuthority)?)?;
        let http = direct_client(Some(authorities))?.build().map_err(HttpError::from)?;
        Ok(Self { address: format!("{host}:{}", url.port_u16().unwrap_or(443)), http })
    }
}

/// The `Authorization` header for one request. A token is never a flag, which `ps` would show.
pub(crate) async fn authorization(method: &str, target: &str) -> Result<String, RemoteError> {
    if let Ok(token) = std::env::var("TOPCLUSTER_TOKEN") {
        return Ok(format!("Bearer {}", token.trim()));
    }
    let made =
        Command::new("munge").arg("--string").arg(munge_purpose(method, target)).output().await;
    let made = made.map_err(RemoteError::NoMunge)?;
    if !made.status.success() {
        let stderr = String::from_utf8_lossy(&made.stderr).trim().into();
        return Err(RemoteError::MungeFailed { stderr });
    }
    Ok(format!("Munge {}", String::from_utf8_lossy(&made.stdout).trim()))
}
