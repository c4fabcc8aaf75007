//! Connects to PostgreSQL.

use std::sync::Arc;

use gobblin_core::support::tls;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, {self},
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::db::address::{Server, TlsMode};
use crate::db::error::{Error, Result};

/// Logs in. The connection runs as a task of the current runtime until the client is dropped.
pub(super) async fn connect(server: &Server) -> Result<tokio_postgres::Client> {
    let mut config = tokio_postgres::Config::new();
    config.host(&server.host).port(server.port).dbname(&server.database).application_name("gobblin-otel");
    config.ssl_mode(match server.tls {
        TlsMode::Disabled => SslMode::Disable,
        _ if server.host.starts_with('/') => SslMode::Disable,
        TlsMode::Preferred => SslMode::Prefer,
        _ => SslMode::Require,
    });
    server.user.as_ref().map(|user| config.user(user));
    server.password.as_ref().map(|password| config.password(password.expose()));
    server.options.as_ref().map(|options| config.options(options));
    let tls = MakeRustlsConnect::new(client(server)?);
    let (client, connection) = config.connect(tls).await.map_err(Error::connect)?;
    tokio::spawn(connection);
    Ok(client)
}

fn client(server: &Server) -> Result<ClientConfig> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let mut chain = None;
    if server.tls >= TlsMode::VerifyAuthority {
        let roots = tls::roots(server.ca_file.as_deref()).map_err(Error::connect)?;
        chain =
            Some(WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().map_err(Error::connect)?);
    }
    let verifier = Verifier { chain, checks_name: server.tls == TlsMode::VerifyIdentity, algorithms };
    let client =
        tls::client().map_err(Error::connect)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    tls::identify(client, server.certificate.as_deref().zip(server.key.as_deref())).map_err(Error::connect)
}

/// Checks as much as `sslmode` asks for, as libpq does: nothing, the authority, or the name too.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self.chain.as_ref().map(|chain| chain.verify_server_cert(leaf, others, name, ocsp, now)) {
            Some(Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })))
                if !self.checks_name =>
            {
                Ok(ServerCertVerified::assertion())
            }
            Some(verdict) => verdict,
            None => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
