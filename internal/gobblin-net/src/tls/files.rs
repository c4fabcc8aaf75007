//! Reads certificates and keys from PEM files and from the system's store.

use std::path::{Path, PathBuf};

use rustls::RootCertStore;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Why TLS could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    /// A certificate or key file is missing or malformed.
    #[error("{} is not a readable PEM file", .0.display())]
    File(PathBuf, #[source] pem::Error),
    /// rustls refused what the files hold.
    #[error("the TLS certificates or key cannot be used")]
    Refused(#[from] rustls::Error),
    /// The library of a protocol refused its set-up.
    #[error("the client cannot be set up")]
    Client(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The server's certificate did not pass the check.
    #[error("the server's certificate is not trusted")]
    Untrusted(#[source] rustls::Error),
}

/// The certificates of a PEM file, which must hold at least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let unreadable = |error| TlsError::File(path.into(), error);
    let sections = CertificateDer::pem_file_iter(path).map_err(unreadable)?;
    let found = sections.collect::<Result<Vec<_>, _>>().map_err(unreadable)?;
    if found.is_empty() {
        return Err(unreadable(pem::Error::NoItemsFound));
    }
    Ok(found)
}

pub(super) fn key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_file(path).map_err(|error| TlsError::File(path.into(), error))
}

/// The authorities in `ca_file`, or else the system's.
pub fn authorities(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let check = |authority: &CertificateDer<'static>| RootCertStore::empty().add(authority.clone());
    let Some(path) = ca_file else {
        // System stores hold malformed certificates, and one must not spoil the rest.
        let mut of_system = rustls_native_certs::load_native_certs().certs;
        of_system.retain(|authority| check(authority).is_ok());
        return Ok(of_system);
    };
    let found = certificates(path)?;
    for authority in &found {
        check(authority)?;
    }
    Ok(found)
}

/// [`authorities`], as rustls takes them.
pub fn roots(ca_file: Option<&Path>) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities(ca_file)?);
    Ok(roots)
}
