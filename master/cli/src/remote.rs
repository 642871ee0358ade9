//! A master on another machine: TLS to it, and proof of who we are.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use hyper::Uri;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use topcluster_server::views::munge_purpose;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RemoteError {
    #[error("`{0}` is not a master's address, such as https://front.example.org:7410")]
    Address(Uri),
    #[error("name the certificate of the master, or of its authority, in --ca or $TOPCLUSTER_CA")]
    NoAuthority,
    #[error("{}: {cause}", path.display())]
    Authority { path: PathBuf, cause: pem::Error },
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error("$TOPCLUSTER_TOKEN is not set, and munge made no credential: {0}")]
    Munge(String),
}

pub(crate) struct Remote {
    pub(crate) address: String,
    name: ServerName<'static>,
    tls: TlsConnector,
}

impl Remote {
    pub(crate) fn new(url: Uri, authority: Option<PathBuf>) -> Result<Self, RemoteError> {
        let host = url.host().filter(|_| url.scheme_str().is_none_or(|scheme| scheme == "https"));
        let name = host
            .and_then(|host| ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).ok());
        let (Some(host), Some(name)) = (host, name) else { return Err(RemoteError::Address(url)) };
        let path = authority.ok_or(RemoteError::NoAuthority)?;
        let certificates = CertificateDer::pem_file_iter(&path).and_then(Iterator::collect);
        let certificates: Vec<_> =
            certificates.map_err(|cause| RemoteError::Authority { path, cause })?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let address = format!("{host}:{}", url.port_u16().unwrap_or(443));
        Ok(Self { address, name, tls: Arc::new(config).into() })
    }

    pub(crate) async fn connect(&self) -> io::Result<TlsStream<TcpStream>> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        self.tls.connect(self.name.clone(), stream).await
    }
}

/// The `Authorization` header for one request. A token is never a flag, which `ps` would show.
pub(crate) async fn authorization(method: &str, target: &str) -> Result<String, RemoteError> {
    if let Ok(token) = std::env::var("TOPCLUSTER_TOKEN") {
        return Ok(format!("Bearer {}", token.trim()));
    }
    let made =
        Command::new("munge").arg("--string").arg(munge_purpose(method, target)).output().await;
    let made = made.map_err(|error| RemoteError::Munge(error.to_string()))?;
    if !made.status.success() {
        return Err(RemoteError::Munge(String::from_utf8_lossy(&made.stderr).trim().into()));
    }
    Ok(format!("Munge {}", String::from_utf8_lossy(&made.stdout).trim()))
}
