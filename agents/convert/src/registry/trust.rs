//! Which certificates of a registry the owner trusts.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use topcluster_fetch::{HttpError, system_authorities};

use crate::access::Access;
use crate::error::Cause;
use crate::files;

pub(super) fn tls(registry: &str, access: &Access) -> Result<ClientConfig, Cause> {
    let mut own = Vec::new();
    for file in authority_files(registry, access) {
        let text = files::settings(&file).unwrap_or_default();
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        own.extend(found.map_err(|cause| HttpError::Authorities { file, cause })?);
    }
    let mut authorities = system_authorities()?;
    authorities.add_parsable_certificates(own.iter().cloned());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let usual = WebPkiServerVerifier::builder_with_provider(authorities.into(), provider.clone());
    let usual = usual.build().map_err(|error| HttpError::Tls(Error::General(error.to_string())))?;
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(HttpError::Tls)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { usual, own }))
        .with_no_client_auth())
}

fn authority_files(registry: &str, access: &Access) -> Vec<PathBuf> {
    let own = (!access.is_restricted).then(|| access.home.join(".config/containers/certs.d"));
    let directories =
        own.into_iter().chain(["/etc/containers/certs.d".into(), "/etc/docker/certs.d".into()]);
    let entries = directories.flat_map(|it| it.join(registry).read_dir()).flatten().flatten();
    let files = entries.map(|entry| entry.path());
    let files = files.filter(|file| file.extension().is_some_and(|it| it == "crt"));
    let named = access.variable("SSL_CERT_FILE").filter(|_| !access.is_restricted);
    files.chain(named.map(PathBuf::from)).collect()
}

/// Many a private registry shows the authority's own certificate, as `openssl req -x509` makes it.
/// Container tools accept that if the certificate is listed, and rustls alone does not.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    own: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(shown, chain, name, ocsp, now) {
            // The dates are checked before this, and have errors of their own.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.own.contains(shown) =>
            {
                verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
