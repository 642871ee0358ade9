//! The settings that all HTTP clients share: TLS, trusted authorities and proxies.

use std::env;
use std::path::Path;
use std::sync::Arc;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, Url};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::error::HttpError;

/// Where Debian, Red Hat and SUSE keep the authorities that the machine trusts.
const AUTHORITY_FILES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];
/// The first of these that names an HTTP proxy serves both `http` and `https`.
const PROXY_VARIABLES: [&str; 6] =
    ["ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];

/// Refuses spaces and control characters. The parser would drop some of them, and so fetch another
/// URL than the one that the caller has checked.
pub fn parse_url(text: &str) -> Result<Url, HttpError> {
    let is_plain = !text.contains(|c: char| c == ' ' || c.is_control());
    Url::parse(text).ok().filter(|_| is_plain).ok_or(HttpError::BadUrl)
}

/// Reads the certificates of a PEM file.
pub fn authorities_in(file: &Path) -> Result<RootCertStore, HttpError> {
    let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    let certificates: Vec<_> =
        certificates.map_err(|cause| HttpError::Authorities { file: file.into(), cause })?;
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(certificates);
    Ok(authorities)
}

/// A site's mirror often has a certificate from the site's own authority, so the machine's list
/// comes before Mozilla's.
pub fn machine_authorities() -> Result<RootCertStore, HttpError> {
    match env::var_os("SSL_CERT_FILE") {
        Some(file) => authorities_in(Path::new(&file)),
        None => system_authorities(),
    }
}

/// Like [`machine_authorities`], whatever the environment says.
pub fn system_authorities() -> Result<RootCertStore, HttpError> {
    match AUTHORITY_FILES.iter().map(Path::new).find(|file| file.exists()) {
        Some(file) => authorities_in(file),
        None => Ok(webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect()),
    }
}

/// A client that uses no proxy, follows no redirect, has no time limit and opens a connection for
/// each request. Without `authorities` it trusts no HTTPS server.
pub fn direct_client(authorities: Option<RootCertStore>) -> Result<ClientBuilder, HttpError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(authorities.unwrap_or_else(RootCertStore::empty))
        .with_no_client_auth();
    Ok(Client::builder()
        .tls_backend_preconfigured(tls)
        .no_proxy()
        .redirect(Policy::none())
        .tcp_user_timeout(None)
        .pool_max_idle_per_host(0)
        .user_agent(concat!("topcluster/", env!("CARGO_PKG_VERSION"))))
}

/// Like [`direct_client`], but with the machine's authorities and the environment's proxy.
pub fn proxied_client() -> Result<ClientBuilder, HttpError> {
    let urls = PROXY_VARIABLES.iter().filter_map(|name| env::var(name).ok());
    let proxy = urls.filter(|url| !url.starts_with("socks")).find_map(|url| Proxy::all(url).ok());
    let proxy = proxy.map(|proxy| proxy.no_proxy(NoProxy::from_env()));
    Ok(proxy.into_iter().fold(direct_client(Some(machine_authorities()?))?, ClientBuilder::proxy))
}
