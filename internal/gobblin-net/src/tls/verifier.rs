//! Checks a server's certificate.

use std::path::Path;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::certificate::{Certificate, is_signed};
use super::chain::Chain;
use super::files::{self, TlsError};

/// How much of a server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// The link is encrypted, but anyone may be at its other end.
    Nothing,
    /// A trusted authority must have issued the certificate.
    Authority,
    /// It must also name the host.
    Identity,
}

/// The one check of servers, for databases, collectors and mail.
#[derive(Debug)]
pub struct Verifier {
    check: Check,
    authorities: Vec<CertificateDer<'static>>,
    /// Whether the user named the authorities. The system's are held to the rules of the public web.
    is_private: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Trusts the authorities in `ca_file`, or else the system's.
    pub fn new(ca_file: Option<&Path>, check: Check) -> Result<Self, TlsError> {
        let authorities = if check == Check::Nothing { Vec::new() } else { files::authorities(ca_file)? };
        Ok(Self { check, authorities, is_private: ca_file.is_some(), ..Self::trusting_nobody() })
    }

    /// For a client that must have a verifier, and will use no TLS.
    pub fn trusting_nobody() -> Self {
        let algorithms = crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        Self { check: Check::Identity, authorities: Vec::new(), is_private: false, algorithms }
    }

    /// Checks the certificates that `host` has shown, its own first, for a library that takes no verifier.
    pub fn verify_chain(&self, chain: &[Vec<u8>], host: &str) -> Result<(), TlsError> {
        let chain: Vec<_> = chain.iter().map(|der| CertificateDer::from(&der[..])).collect();
        let (leaf, intermediates) = chain.split_first().ok_or(TlsError::Untrusted(Error::NoCertificatesPresented))?;
        let name = ServerName::try_from(host).map_err(|_| TlsError::Untrusted(Error::UnsupportedNameType))?;
        self.verify(leaf, intermediates, &name, UnixTime::now()).map_err(TlsError::Untrusted)
    }

    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        if self.check == Check::Nothing {
            return Ok(());
        }
        let host = if self.check == Check::Identity { Some(name) } else { None };
        let is_named_itself = self.authorities.iter().any(|authority| authority.as_ref() == leaf.as_ref());
        let certificate = match Certificate::parse(leaf) {
            Ok(certificate) => certificate,
            // webpki skips parts that x509-cert insists on reading.
            Err(_) => return self.verify_for_web(leaf, intermediates, host, now),
        };
        if is_named_itself {
            certificate.verify_time(now)?;
        } else if self.is_private {
            let authorities = parse_all(&self.authorities);
            // x509-cert cannot read an authority that was valid before 1970, whose dates webpki skips.
            if authorities.len() < self.authorities.len() && self.verify_for_web(leaf, intermediates, host, now).is_ok()
            {
                return Ok(());
            }
            let intermediates = &parse_all(intermediates);
            Chain { leaf: &certificate, intermediates, authorities: &authorities, host, now }
                .verify(self.algorithms.all)?;
        } else {
            return match self.verify_for_web(leaf, intermediates, host, now) {
                // webpki complains of its form, and hides that nobody vouches for it.
                Err(_) if certificate.is_self_issued() => Err(CertificateError::UnknownIssuer.into()),
                outcome => outcome,
            };
        }
        match host {
            Some(host) if !certificate.names(host)? => Err(CertificateError::NotValidForName.into()),
            _ => Ok(()),
        }
    }

    fn verify_for_web(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: Option<&ServerName<'_>>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.authorities.iter().cloned());
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, intermediates, now, self.algorithms.all)?;
        host.map_or(Ok(()), |host| verify_server_name(&leaf, host))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(leaf, intermediates, name, now)?;
        Ok(ServerCertVerified::assertion())
    }

    // The next two take the bare key, as rustls's usual functions refuse a certificate of version 1.

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(leaf)?;
        for (scheme, algorithms) in self.algorithms.mapping {
            if *scheme == signed.scheme && is_signed(&key, algorithms, message, signed.signature()) {
                return Ok(HandshakeSignatureValid::assertion());
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature_with_raw_key(message, &public_key(leaf)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Those that cannot be read vouch for nothing.
fn parse_all(certificates: &[CertificateDer<'_>]) -> Vec<Certificate> {
    certificates.iter().filter_map(|der| Certificate::parse(der).ok()).collect()
}

fn public_key(leaf: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    match ParsedCertificate::try_from(leaf) {
        Ok(parsed) => Ok(parsed.subject_public_key_info()),
        Err(_) => Ok(Certificate::parse(leaf)?.public_key),
    }
}
