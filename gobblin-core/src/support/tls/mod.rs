//! Trust and identity for TLS clients.

mod certificate;
mod files;
mod verifier;

use std::path::Path;
use std::sync::Arc;

use rustls::ClientConfig;

pub use self::files::{TlsError, authorities, certificates, roots};
pub use self::verifier::{Check, Verifier};

/// A client that trusts what `verifier` does, and shows the certificate and key in the files of `identity`.
pub fn client(verifier: Verifier, identity: Option<(&Path, &Path)>) -> Result<ClientConfig, TlsError> {
    // The process-wide default provider is the user's to choose, so it is neither read nor set.
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    match identity {
        Some((certificate, key)) => Ok(builder.with_client_auth_cert(certificates(certificate)?, files::key(key)?)?),
        None => Ok(builder.with_no_client_auth()),
    }
}
