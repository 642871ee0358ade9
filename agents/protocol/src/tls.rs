//! Mutual TLS between the master and host agents, from one secret file that they share.
//!
//! Like a MUNGE key, the file is copied to every host and needs no certificate authority: each
//! side proves that it holds the key of the one certificate that the other trusts.

use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

const SUBJECT: &str = "agents.topcluster.invalid";

#[derive(Clone)]
pub struct Credential {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

#[derive(Debug, thiserror::Error)]
#[error("the agents' credential {}: {cause}", path.display())]
pub struct CredentialError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("every user can read it; run `chmod o-rwx` on it")]
    Exposed,
    #[error("it is not a PEM certificate and key: {0}")]
    Pem(#[from] pem::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Verifier(#[from] VerifierBuilderError),
    #[error(transparent)]
    Generate(#[from] rcgen::Error),
}

impl Credential {
    /// Writes a new credential that only its owner can read. An existing file is an error.
    pub fn create(path: &Path) -> Result<(), CredentialError> {
        write_new(path).map_err(|cause| CredentialError { path: path.into(), cause })
    }

    pub fn load(path: &Path) -> Result<Self, CredentialError> {
        read(path).map_err(|cause| CredentialError { path: path.into(), cause })
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<server::TlsStream<TcpStream>> {
        stream.set_nodelay(true)?;
        self.acceptor.accept(stream).await
    }

    /// `master` is `host:port`.
    pub async fn connect(&self, master: &str) -> io::Result<client::TlsStream<TcpStream>> {
        let stream = TcpStream::connect(master).await?;
        stream.set_nodelay(true)?;
        let subject = ServerName::try_from(SUBJECT).map_err(|_| io::ErrorKind::InvalidInput)?;
        self.connector.connect(subject, stream).await
    }
}

fn write_new(path: &Path) -> Result<(), Cause> {
    let pair = rcgen::generate_simple_self_signed([SUBJECT.to_owned()])?;
    let mut file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(path)?;
    write!(file, "{}{}", pair.cert.pem(), pair.signing_key.serialize_pem())?;
    Ok(file.sync_all()?)
}

fn read(path: &Path) -> Result<Credential, Cause> {
    if path.metadata()?.mode() & 0o004 != 0 {
        return Err(Cause::Exposed);
    }
    let text = std::fs::read(path)?;
    let certificate = CertificateDer::from_pem_slice(&text)?;
    let key = PrivateKeyDer::from_pem_slice(&text)?;
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    let roots = Arc::new(roots);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
    let server = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier.build()?)
        .with_single_cert(vec![certificate.clone()], key.clone_key())?;
    let client = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate], key)?;
    Ok(Credential { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    fn fresh() -> Credential {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("agents.pem");
        Credential::create(&path).unwrap();
        Credential::load(&path).unwrap()
    }

    async fn handshake(master: &Credential, host: &Credential) -> (bool, bool) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let accept = async { master.accept(listener.accept().await.unwrap().0).await };
        let (accepted, connected) = tokio::join!(accept, host.connect(&address));
        (accepted.is_ok(), connected.is_ok())
    }

    #[tokio::test]
    async fn holders_of_one_credential_accept_each_other() {
        let credential = fresh();
        assert_eq!(handshake(&credential, &credential).await, (true, true));
    }

    #[tokio::test]
    async fn another_sites_credential_is_refused_by_both_sides() {
        assert_eq!(handshake(&fresh(), &fresh()).await, (false, false));
    }
}
