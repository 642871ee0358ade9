//! The certificate with which the master answers users over the network.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rustls::ServerConfig;
use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;
use topcluster_protocol::Reread;
use tracing::info;
use x509_cert::der::Decode;

use crate::config::{Api, Config};

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: pem::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("`api.certificate` and `api.key` cannot be used: {0}")]
    Unusable(#[from] rustls::Error),
    #[error("`api.certificate` cannot be read: {0}")]
    Malformed(x509_cert::der::Error),
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
}

/// It follows its files, so a renewed certificate is used within a second.
pub(crate) struct Certificate(Reread<Pair, CertificateError>);

struct Pair {
    key: Arc<CertifiedKey>,
    expires: SystemTime,
    is_self_signed: bool,
}

impl Certificate {
    /// Makes a self-signed certificate if the site has put neither file in place.
    pub(crate) fn load(config: &Config, address: IpAddr) -> Result<Arc<Self>, CertificateError> {
        let api = config.api.clone();
        if !api.certificate.exists() && !api.key.exists() {
            create(config, address)?;
        }
        Ok(Arc::new(Self(Reread::new(move || read(&api))?)))
    }

    pub(crate) fn expires(&self) -> SystemTime {
        self.0.get().expires
    }

    pub(crate) fn acceptor(self: Arc<Self>) -> Result<TlsAcceptor, CertificateError> {
        let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self);
        Ok(Arc::new(config).into())
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.get().key.clone())
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Certificate")
    }
}

/// When the certificate that is now in the files expires, and which masters it does not name.
/// Only a self-signed one is asked for that, since users may know the masters by other names.
pub(crate) fn examine(config: &Config) -> Result<(SystemTime, Vec<&str>), CertificateError> {
    let Pair { key, expires, is_self_signed } = read(&config.api)?;
    let own = ParsedCertificate::try_from(key.end_entity_cert()?)?;
    let is_named = |host: &str| {
        ServerName::try_from(host).is_ok_and(|name| verify_server_name(&own, &name).is_ok())
    };
    Ok((expires, master_hosts(config).filter(|host| is_self_signed && !is_named(host)).collect()))
}

fn master_hosts(config: &Config) -> impl Iterator<Item = &str> {
    config.masters.iter().filter_map(|it| Some(it.rsplit_once(':')?.0.trim_matches(['[', ']'])))
}

/// Fails unless the key is the certificate's, as it is not while only one has been replaced.
fn read(api: &Api) -> Result<Pair, CertificateError> {
    let unreadable = |path: &PathBuf| {
        let path = path.clone();
        |cause| CertificateError::Unreadable { path, cause }
    };
    let chain = CertificateDer::pem_file_iter(&api.certificate).and_then(Iterator::collect);
    let chain = chain.map_err(unreadable(&api.certificate))?;
    let key = PrivateKeyDer::from_pem_file(&api.key).map_err(unreadable(&api.key))?;
    let key = CertifiedKey::from_der(chain, key, &default_provider())?;
    let own = x509_cert::Certificate::from_der(key.end_entity_cert()?)
        .map_err(CertificateError::Malformed)?;
    let expires = UNIX_EPOCH + own.tbs_certificate.validity.not_after.to_unix_duration();
    let is_self_signed = own.tbs_certificate.issuer == own.tbs_certificate.subject;
    Ok(Pair { key: Arc::new(key), expires, is_self_signed })
}

fn create(config: &Config, address: IpAddr) -> Result<(), CertificateError> {
    let api = &config.api;
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let mut names = vec![host, "localhost".into()];
    names.extend((!address.is_unspecified()).then(|| address.to_string()));
    names.extend(master_hosts(config).map(Into::into));
    let pair = rcgen::generate_simple_self_signed(names.clone())?;
    let files = [
        (&api.key, 0o600, pair.signing_key.serialize_pem()),
        (&api.certificate, 0o644, pair.cert.pem()),
    ];
    for (path, mode, text) in files {
        let write = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
            file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
        };
        write().map_err(|cause| CertificateError::Unwritable { path: path.clone(), cause })?;
    }
    let (path, names) = (api.certificate.display(), names.join(", "));
    info!("created {path} for {names}; users name a copy in $TOPCLUSTER_CA");
    Ok(())
}
