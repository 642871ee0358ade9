//! The certificate with which the master answers users over the network.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use tracing::info;

use crate::config::Api;

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: pem::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("`api.certificate` and `api.key` cannot be used: {0}")]
    Unusable(#[from] rustls::Error),
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
}

/// Makes a self-signed certificate if the site has put neither file in place.
pub(crate) fn acceptor(api: &Api, address: IpAddr) -> Result<TlsAcceptor, CertificateError> {
    if !api.certificate.exists() && !api.key.exists() {
        create(api, address)?;
    }
    let unreadable = |path: &PathBuf| {
        let path = path.clone();
        |cause| CertificateError::Unreadable { path, cause }
    };
    let chain = CertificateDer::pem_file_iter(&api.certificate).and_then(Iterator::collect);
    let chain = chain.map_err(unreadable(&api.certificate))?;
    let key = PrivateKeyDer::from_pem_file(&api.key).map_err(unreadable(&api.key))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    Ok(Arc::new(config).into())
}

fn create(api: &Api, address: IpAddr) -> Result<(), CertificateError> {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let mut names = vec![host, "localhost".into()];
    names.extend((!address.is_unspecified()).then(|| address.to_string()));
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
