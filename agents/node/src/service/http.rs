//! A `GET` that goes straight to its server: through no proxy, and after no redirection.

use std::io::{self, Read, Seek};
use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::time::Duration;

use tokio::time::timeout;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::tls::TlsConfig;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Body};

use super::Shared;
use crate::Cannot;

/// Fewer than ureq has room for.
const MAX_ADDRESSES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub(super) enum HttpError {
    #[error("the URL cannot be read: {0}")]
    Url(#[from] ureq::http::uri::InvalidUri),
    #[error("the node cannot find the host `{0}`")]
    UnknownHost(String),
    #[error(transparent)]
    Request(#[from] ureq::Error),
    #[error(transparent)]
    System(#[from] Cannot),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug)]
struct Resolved(Vec<SocketAddr>);

impl Resolver for Resolved {
    fn resolve(
        &self,
        _: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let mut addresses = self.empty();
        self.0.iter().take(MAX_ADDRESSES).for_each(|address| addresses.push(*address));
        Ok(addresses)
    }
}

/// A status of 400 or more is an error.
pub(super) async fn get<T: Send + 'static>(
    shared: &Shared,
    url: &str,
    limit: Duration,
    read: impl FnOnce(Body) -> io::Result<T> + Send + 'static,
) -> Result<T, HttpError> {
    let uri: Uri = url.parse()?;
    let is_secure = uri.scheme_str() == Some("https");
    let port = uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
    let found = look_up(shared, uri.host().unwrap_or_default(), limit).await?;
    let resolved = Resolved(found.into_iter().map(|address| (address, port).into()).collect());
    let request = move || {
        let mut config = Agent::config_builder().proxy(None).max_redirects(0);
        if is_secure {
            let authorities = topcluster_installer::authorities()?;
            config = config.tls_config(TlsConfig::builder().root_certs(authorities).build());
        }
        let config = config.timeout_global(Some(limit)).build();
        let agent = Agent::with_parts(config, DefaultConnector::default(), resolved);
        Ok(read(agent.get(uri).call()?.into_body())?)
    };
    tokio::task::spawn_blocking(request).await.map_err(io::Error::from)?
}

/// Through `getent`, since a static program cannot use the node's name services.
async fn look_up(shared: &Shared, host: &str, limit: Duration) -> Result<Vec<IpAddr>, HttpError> {
    if let Ok(address) = host.trim_matches(['[', ']']).parse() {
        return Ok(vec![address]);
    }
    let (mut output, mut text) = (tempfile::tempfile()?, String::new());
    let mut getent = Command::new("getent");
    getent.args(["ahosts", "--", host]).stdout(output.try_clone()?);
    let (_group, exit) = shared.spawn(getent)?;
    let _ = timeout(limit, exit).await;
    output.rewind()?;
    output.read_to_string(&mut text)?;
    let address = |line: &str| line.split_whitespace().next()?.parse().ok();
    let mut found: Vec<IpAddr> = text.lines().filter_map(address).collect();
    found.dedup();
    if found.is_empty() { Err(HttpError::UnknownHost(host.into())) } else { Ok(found) }
}
