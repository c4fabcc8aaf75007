//! Trust and identity for TLS clients.

mod certificate;
mod chain;
mod files;
mod verifier;

use std::path::Path;
use std::sync::Arc;

use rustls::{ClientConfig, SupportedProtocolVersion};

pub use self::files::{TlsError, authorities, certificates, roots};
pub use self::verifier::{Check, Verifier};

/// A client that trusts what `verifier` does, and shows the certificate and key in the files of `identity`.
pub fn client(verifier: Verifier, identity: Option<(&Path, &Path)>) -> Result<ClientConfig, TlsError> {
    client_of_versions(rustls::DEFAULT_VERSIONS, verifier, identity)
}

/// As [`client`], for only these versions of TLS.
pub fn client_of_versions(
    versions: &[&'static SupportedProtocolVersion],
    verifier: Verifier,
    identity: Option<(&Path, &Path)>,
) -> Result<ClientConfig, TlsError> {
    // The process-wide default provider is the user's to choose, so it is neither read nor set.
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(versions)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    match identity {
        Some((certificate, key)) => Ok(builder.with_client_auth_cert(certificates(certificate)?, files::key(key)?)?),
        None => Ok(builder.with_no_client_auth()),
    }
}
