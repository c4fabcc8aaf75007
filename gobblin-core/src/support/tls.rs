//! Trust and identity for TLS clients.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::pki_types::pem::{
    PemObject, {self},
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};

/// Why TLS could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    /// A certificate or key file is missing or malformed.
    #[error("{} is not a readable PEM file", .0.display())]
    File(PathBuf, #[source] pem::Error),
    /// rustls refused what the files hold.
    #[error("the TLS certificates or key cannot be used")]
    Refused(#[from] rustls::Error),
}

/// The certificates of a PEM file, which must hold at least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) })
        .map_err(|error| TlsError::File(path.into(), error))
}

/// The authorities in `ca_file`, or else the system's.
pub fn authorities(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let check = |authority: &CertificateDer<'static>| RootCertStore::empty().add(authority.clone());
    let Some(path) = ca_file else {
        // System stores hold oddities, and one must not spoil the rest.
        let of_system = rustls_native_certs::load_native_certs().certs;
        return Ok(of_system.into_iter().filter(|authority| check(authority).is_ok()).collect());
    };
    let found = certificates(path)?;
    found.iter().try_for_each(check)?;
    Ok(found)
}

/// [`authorities`], as rustls takes them.
pub fn roots(ca_file: Option<&Path>) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities(ca_file)?);
    Ok(roots)
}

/// A client on our own crypto provider: the process-wide default is the user's to choose.
pub fn client() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, TlsError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    Ok(ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?)
}

/// Finishes `client` with the certificate and key in these files, if any.
pub fn identify(
    client: ConfigBuilder<ClientConfig, WantsClientCert>,
    identity: Option<(&Path, &Path)>,
) -> Result<ClientConfig, TlsError> {
    let Some((certificate, key)) = identity else { return Ok(client.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| TlsError::File(key.into(), error))?;
    Ok(client.with_client_auth_cert(certificates(certificate)?, key)?)
}

/// For a client that needs a configuration although its link is plain.
pub fn trusting_nobody() -> Result<ClientConfig, TlsError> {
    identify(client()?.with_root_certificates(RootCertStore::empty()), None)
}
