//! A `GET` that goes straight to its server: through no proxy, and after no redirection.

use std::io::{self, Read, Seek};
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use reqwest::Response;
use tokio::time::timeout;
use topcluster_fetch::{HttpError, direct_client, machine_authorities, parse_url};

use super::shared::Shared;
use crate::error::Cannot;

#[derive(Debug, thiserror::Error)]
pub(super) enum GetError {
    #[error("the node cannot find the host `{0}`")]
    UnknownHost(String),
    #[error(transparent)]
    Request(#[from] HttpError),
    #[error(transparent)]
    System(#[from] Cannot),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A status of 400 or more is an error. `limit` covers the reading of the body too.
pub(super) async fn get(shared: &Shared, url: &str, limit: Duration) -> Result<Response, GetError> {
    let url = parse_url(url)?;
    let authorities = (url.scheme() == "https").then(machine_authorities).transpose()?;
    let mut client = direct_client(authorities)?.timeout(limit);
    if let Some(host) = url.domain() {
        client = client.resolve_to_addrs(host, &look_up(shared, host, limit).await?);
    }
    let response = async { client.build()?.get(url).send().await };
    let response = response.await.map_err(HttpError::from)?;
    match response.status() {
        status if status.as_u16() >= 400 => Err(HttpError::Status(status).into()),
        _ => Ok(response),
    }
}

/// Asks `getent`, since a static program cannot use the node's name services. The addresses have
/// port 0, which stands for the URL's port.
async fn look_up(
    shared: &Shared,
    host: &str,
    limit: Duration,
) -> Result<Vec<SocketAddr>, GetError> {
    let (mut output, mut text) = (tempfile::tempfile()?, String::new());
    let mut getent = Command::new("getent");
    getent.args(["ahosts", "--", host]).stdout(output.try_clone()?);
    let (_group, exit) = shared.spawn(getent)?;
    let _ = timeout(limit, exit).await;
    output.rewind()?;
    output.read_to_string(&mut text)?;
    let address =
        |line: &str| Some(SocketAddr::new(line.split_whitespace().next()?.parse().ok()?, 0));
    let mut found: Vec<_> = text.lines().filter_map(address).collect();
    found.dedup();
    if found.is_empty() { Err(GetError::UnknownHost(host.into())) } else { Ok(found) }
}
