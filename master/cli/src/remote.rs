//! A master on another machine: TLS to it, and proof of who we are.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::Uri;
use tokio::process::Command;
use tokio::time::{Instant, sleep};
use topcluster_api::munge_purpose;
use topcluster_fetch::{HttpError, authorities_in, direct_client, root_cause};

/// How long a command waits for one of several masters to become the active one.
const TAKE_OVER_TIME: Duration = Duration::from_secs(35);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// After this long without an acknowledgement, a master counts as cut off.
const SILENCE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub(crate) enum RemoteError {
    #[error("`{0}` is not a master's address, such as https://front.example.org:7410")]
    Address(String),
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
    /// There is at least one.
    addresses: Vec<String>,
    pub(crate) http: reqwest::Client,
}

impl Remote {
    pub(crate) fn new(urls: &[String], authority: Option<PathBuf>) -> Result<Self, RemoteError> {
        let address =
            |url: &String| address_in(url).ok_or_else(|| RemoteError::Address(url.clone()));
        let addresses = urls.iter().map(address).collect::<Result<Vec<_>, _>>()?;
        let authorities = authorities_in(&authority.ok_or(RemoteError::NoAuthority)?)?;
        let mut http = direct_client(Some(authorities))?;
        if addresses.len() > 1 {
            http = http.connect_timeout(CONNECT_TIME).tcp_user_timeout(SILENCE);
        }
        Ok(Self { addresses, http: http.build().map_err(HttpError::from)? })
    }

    /// Of several masters only the active one listens. The error has the places that were tried,
    /// and why the last one failed.
    pub(crate) async fn active(&self) -> Result<&str, (String, reqwest::Error)> {
        if let [only] = &*self.addresses {
            return Ok(only);
        }
        let deadline = Instant::now() + TAKE_OVER_TIME;
        let mut calls =
            FuturesUnordered::from_iter(self.addresses.iter().map(|it| self.call(it, deadline)));
        let mut tried = String::new();
        loop {
            match calls.select_next_some().await {
                (address, Ok(())) => return Ok(address),
                (address, Err(cause)) if calls.is_empty() => return Err((tried + address, cause)),
                (address, Err(cause)) => {
                    tried += &format!("{address} ({}) or ", root_cause(&cause))
                }
            }
        }
    }

    async fn call<'a>(
        &self,
        address: &'a str,
        deadline: Instant,
    ) -> (&'a str, reqwest::Result<()>) {
        loop {
            match self.http.get(format!("https://{address}/healthz")).timeout(SILENCE).send().await
            {
                Err(_) if Instant::now() < deadline => sleep(RETRY_PAUSE).await,
                answer => return (address, answer.map(drop)),
            }
        }
    }
}

fn address_in(url: &str) -> Option<String> {
    let url: Uri = url.trim().parse().ok()?;
    let host = url.host().filter(|_| url.scheme_str().is_none_or(|scheme| scheme == "https"))?;
    Some(format!("{host}:{}", url.port_u16().unwrap_or(443)))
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
