//! Mutual TLS between the master and host agents, from one secret file that they share.
//!
//! Like a MUNGE key, the file is copied to every host and needs no certificate authority: each
//! side proves that it holds the key of a certificate that the other has too.
//!
//! While the credential is being replaced, the file has several keys, the newest first. A caller
//! tries each in turn, and names it through ALPN.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{Acceptor, VerifierBuilderError, WebPkiClientVerifier};
use rustls::{ClientConfig, CommonState, RootCertStore, ServerConfig};
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector, client, server};

use crate::reread::{FRESH_FOR, Reread};

const SUBJECT: &str = "agents.topcluster.invalid";
/// What a standby master offers through ALPN, besides its key.
const STANDBY: &[u8] = b"standby";
const KEY_ID_BYTES: usize = 6;
const CERTIFICATE_START: &str = "-----BEGIN CERTIFICATE-----";

#[derive(Clone)]
pub struct Credential {
    path: PathBuf,
    /// There is at least one.
    keys: Arc<Reread<Vec<Key>, CredentialError>>,
}

struct Key {
    id: String,
    server: Arc<ServerConfig>,
    client: ClientConfig,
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
    #[error(
        "it has {certificates} certificates and {keys} keys, and needs a pair of them at least"
    )]
    Unpaired { certificates: usize, keys: usize },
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
        let write = || Ok(write_new(path, &new_key()?).map(drop)?);
        write().map_err(at(path))
    }

    /// From then on it follows the file.
    pub fn load(path: &Path) -> Result<Self, CredentialError> {
        let file = path.to_owned();
        let keys = Reread::new(move || read(&file).map_err(at(&file)))?;
        Ok(Self { path: path.into(), keys: Arc::new(keys) })
    }

    /// The newest comes first.
    pub fn key_ids(&self) -> Vec<String> {
        self.keys.get().iter().map(|key| key.id.clone()).collect()
    }

    pub fn add_key(&self) -> Result<(), CredentialError> {
        self.rewrite(|text| Ok(new_key()? + text))
    }

    pub fn retire_older_keys(&self) -> Result<(), CredentialError> {
        self.rewrite(|text| {
            let second = text.match_indices(CERTIFICATE_START).nth(1);
            Ok(text[..second.map_or(text.len(), |(start, _)| start)].into())
        })
    }

    fn rewrite(&self, edit: impl Fn(&str) -> Result<String, Cause>) -> Result<(), CredentialError> {
        let replace = || {
            let path = self.path.canonicalize()?;
            let (old, draft) = (path.metadata()?, path.with_extension("new"));
            let text = edit(&fs::read_to_string(&path)?)?;
            parse(text.as_bytes())?;
            let _ = fs::remove_file(&draft);
            let file = write_new(&draft, &text)?;
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
            file.set_permissions(old.permissions())?;
            fs::rename(draft, &path)?;
            Ok(File::open(path.with_file_name(""))?.sync_all()?)
        };
        replace().map_err(at(&self.path))?;
        self.keys.no_older_than(Duration::ZERO);
        Ok(())
    }

    /// Returns when a connection under this key must be made anew, because the key has been
    /// retired or a newer one has come.
    pub async fn outdates(&self, key: &str) {
        let at_first = self.key_ids();
        let is_current =
            |ids: Vec<String>| ids.first() == at_first.first() && ids.iter().any(|id| id == key);
        while is_current(self.key_ids()) {
            tokio::time::sleep(FRESH_FOR).await;
        }
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<server::TlsStream<TcpStream>> {
        stream.set_nodelay(true)?;
        let handshake = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let keys = self.keys.get();
        let is_named = |key: &&Key| {
            handshake.client_hello().alpn().into_iter().flatten().any(|it| it == key.id.as_bytes())
        };
        let key = keys.iter().find(is_named).or(keys.last()).ok_or(io::ErrorKind::InvalidData)?;
        handshake.into_stream(key.server.clone()).await
    }

    /// `address` is `host:port`.
    pub async fn connect(&self, address: &str) -> io::Result<client::TlsStream<TcpStream>> {
        self.connect_offering(address, None).await
    }

    pub async fn connect_as_standby(
        &self,
        address: &str,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        self.connect_offering(address, Some(STANDBY)).await
    }

    async fn connect_offering(
        &self,
        address: &str,
        role: Option<&[u8]>,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        let subject = ServerName::try_from(SUBJECT).map_err(|_| io::ErrorKind::InvalidInput)?;
        let mut refusal = io::ErrorKind::InvalidData.into();
        for key in self.keys.get().iter() {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let mut config = key.client.clone();
            config.alpn_protocols.extend(role.map(Into::into));
            match TlsConnector::from(Arc::new(config)).connect(subject.clone(), stream).await {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => refusal = error,
                result => return result,
            }
        }
        Err(refusal)
    }
}

/// The id of the key under which a connection was made.
pub fn key_of(connection: &CommonState) -> String {
    connection.peer_certificates().and_then(<[_]>::first).map(key_id).unwrap_or_default()
}

pub fn is_of_standby(connection: &CommonState) -> bool {
    connection.alpn_protocol() == Some(STANDBY)
}

fn key_id(certificate: &CertificateDer<'_>) -> String {
    hex::encode(&Sha256::digest(certificate)[..KEY_ID_BYTES])
}

fn at(path: &Path) -> impl FnOnce(Cause) -> CredentialError {
    |cause| CredentialError { path: path.into(), cause }
}

fn new_key() -> Result<String, Cause> {
    let pair = rcgen::generate_simple_self_signed([SUBJECT.to_owned()])?;
    Ok(pair.cert.pem() + &pair.signing_key.serialize_pem())
}

fn write_new(path: &Path, text: &str) -> io::Result<File> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all().and(Ok(file))
}

fn read(path: &Path) -> Result<Vec<Key>, Cause> {
    if path.metadata()?.mode() & 0o004 != 0 {
        return Err(Cause::Exposed);
    }
    parse(&fs::read(path)?)
}

fn parse(text: &[u8]) -> Result<Vec<Key>, Cause> {
    let certificates = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
    let keys = PrivateKeyDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
    if keys.is_empty() || keys.len() != certificates.len() {
        return Err(Cause::Unpaired { certificates: certificates.len(), keys: keys.len() });
    }
    certificates.into_iter().zip(keys).map(|(certificate, key)| pair(certificate, key)).collect()
}

fn pair(certificate: CertificateDer<'static>, key: PrivateKeyDer<'static>) -> Result<Key, Cause> {
    let (id, mut roots) = (key_id(&certificate), RootCertStore::empty());
    roots.add(certificate.clone())?;
    let roots = Arc::new(roots);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
    let mut server = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier.build()?)
        .with_single_cert(vec![certificate.clone()], key.clone_key())?;
    let mut client = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate], key)?;
    server.alpn_protocols = vec![STANDBY.into(), id.clone().into()];
    client.alpn_protocols = vec![id.clone().into()];
    Ok(Key { id, server: Arc::new(server), client })
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;
    use tokio::net::TcpListener;

    use super::*;

    fn fresh(directory: &TempDir, name: &str) -> Credential {
        let path = directory.path().join(name);
        Credential::create(&path).unwrap();
        Credential::load(&path).unwrap()
    }

    fn copy(of: &Credential, name: &str) -> Credential {
        let path = of.path.with_file_name(name);
        fs::copy(&of.path, &path).unwrap();
        Credential::load(&path).unwrap()
    }

    /// The key on which both sides agree, if they do.
    async fn handshake(master: &Credential, host: &Credential) -> Option<String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let accept = async {
            for _ in host.key_ids() {
                if let Ok(stream) = master.accept(listener.accept().await.unwrap().0).await {
                    return Some(key_of(stream.get_ref().1));
                }
            }
            None
        };
        let (accepted, connected) = tokio::join!(accept, host.connect(&address));
        assert_eq!(accepted, connected.ok().map(|stream| key_of(stream.get_ref().1)));
        accepted
    }

    #[tokio::test]
    async fn another_sites_credential_is_refused_by_both_sides() {
        let directory = tempfile::tempdir().unwrap();
        assert_eq!(handshake(&fresh(&directory, "a"), &fresh(&directory, "b")).await, None);
    }

    #[tokio::test]
    async fn two_sides_use_the_newest_key_that_both_have() {
        let directory = tempfile::tempdir().unwrap();
        let old = fresh(&directory, "old");
        let both = copy(&old, "both");
        both.add_key().unwrap();
        let new = copy(&both, "new");
        new.retire_older_keys().unwrap();
        assert_eq!(both.key_ids(), [new.key_ids(), old.key_ids()].concat());
        for (a, b, shared) in [(&old, &both, &old), (&both, &both, &new), (&both, &new, &new)] {
            assert_eq!(handshake(a, b).await, shared.key_ids().pop());
            assert_eq!(handshake(b, a).await, shared.key_ids().pop());
        }
        assert_eq!((handshake(&old, &new).await, handshake(&new, &old).await), (None, None));
    }

    #[test]
    fn a_file_that_is_half_written_leaves_the_keys_as_they_were() {
        let directory = tempfile::tempdir().unwrap();
        let credential = fresh(&directory, "a");
        let (before, other) = (credential.key_ids(), new_key().unwrap());
        let ids = || {
            Vec::from_iter(
                credential.keys.no_older_than(Duration::ZERO).iter().map(|it| it.id.clone()),
            )
        };
        fs::write(&credential.path, &other[..other.len() - 100]).unwrap();
        assert_eq!(ids(), before);
        fs::write(&credential.path, other).unwrap();
        assert_ne!(ids(), before);
    }
}
