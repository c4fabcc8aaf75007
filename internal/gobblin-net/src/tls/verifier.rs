//! Checks a server's certificate.
//!
//! rustls follows the rules of the public web. Private servers often break them in three ways that
//! OpenSSL, and so `psql`, `mysql` and `curl`, accept:
//!
//! - the certificate is itself the trusted authority, as `openssl req -x509` makes it;
//! - it is of version 1, as `openssl x509 -req` made it until OpenSSL 3.2;
//! - it names its host only in the common name.

use std::path::Path;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::certificate::{ALTERNATIVE_NAMES, Certificate, NAME_CONSTRAINTS};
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
    roots: RootCertStore,
    /// Whether the user named the authorities. The system's are held to the rules of the public web.
    is_private: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Trusts the authorities in `ca_file`, or else the system's.
    pub fn new(ca_file: Option<&Path>, check: Check) -> Result<Self, TlsError> {
        let authorities = if check == Check::Nothing { Vec::new() } else { files::authorities(ca_file)? };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        let algorithms = crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        Ok(Self { check, authorities, roots, is_private: ca_file.is_some(), algorithms })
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
        let certificate = parse(leaf)?;
        if self.authorities.iter().any(|authority| authority.as_ref() == leaf.as_ref()) {
            verify_time(&certificate, now)?;
        } else if certificate.is_version_1 && self.is_private {
            verify_time(&certificate, now)?;
            self.verify_direct_issuer(&certificate)?;
        } else if certificate.issuer == certificate.subject && !self.knows_issuer(&certificate) {
            // webpki would complain of its form, and hide that nobody vouches for it.
            return Err(CertificateError::UnknownIssuer.into());
        } else {
            let parsed = ParsedCertificate::try_from(leaf)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        }

        if self.check == Check::Authority {
            return Ok(());
        }
        if certificate.has_extension(ALTERNATIVE_NAMES) || !self.may_use_common_name(intermediates) {
            return verify_server_name(&ParsedCertificate::try_from(leaf)?, name);
        }
        match certificate.common_name() {
            Some(pattern) if names_host(pattern, name) => Ok(()),
            _ => Err(CertificateError::NotValidForName.into()),
        }
    }

    fn knows_issuer(&self, certificate: &Certificate<'_>) -> bool {
        self.roots.roots.iter().any(|root| root.subject.as_ref() == certificate.issuer)
    }

    /// A certificate of version 1 must come straight from one of the authorities.
    fn verify_direct_issuer(&self, certificate: &Certificate<'_>) -> Result<(), Error> {
        let mut algorithms = self.algorithms.all.to_vec();
        algorithms.retain(|algorithm| algorithm.signature_alg_id().as_ref() == certificate.signature_algorithm);
        for root in &self.roots.roots {
            if root.subject.as_ref() != certificate.issuer || root.name_constraints.is_some() {
                continue;
            }
            let key = webpki::spki_for_anchor(root);
            if is_signed(&key, &algorithms, certificate.signed_part, certificate.signature) {
                return Ok(());
            }
        }
        Err(CertificateError::UnknownIssuer.into())
    }

    /// webpki holds only alternative names to an issuer's constraints, so a common name would escape them.
    fn may_use_common_name(&self, intermediates: &[CertificateDer<'_>]) -> bool {
        let is_unconstrained = |issuer: &CertificateDer<'_>| {
            Certificate::parse(issuer).is_some_and(|issuer| !issuer.has_extension(NAME_CONSTRAINTS))
        };
        self.is_private && self.authorities.iter().all(is_unconstrained) && intermediates.iter().all(is_unconstrained)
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
        let key = parse(leaf)?.public_key.into();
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
        crypto::verify_tls13_signature_with_raw_key(message, &parse(leaf)?.public_key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<Certificate<'a>, CertificateError> {
    Certificate::parse(der).ok_or(CertificateError::BadEncoding)
}

fn verify_time(certificate: &Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < *certificate.validity.start() {
        Err(CertificateError::NotValidYet)
    } else if now > *certificate.validity.end() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// Whether `key` has signed `message` by one of `algorithms`.
fn is_signed(
    key: &SubjectPublicKeyInfoDer<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let Ok(key) = webpki::RawPublicKeyEntity::try_from(key) else { return false };
    algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
}

/// Whether a common name stands for `host`. A leading `*` stands for one label of a domain name.
fn names_host(pattern: &str, host: &ServerName<'_>) -> bool {
    if let (Some(domain), ServerName::DnsName(host)) = (pattern.strip_prefix("*."), host) {
        return host.as_ref().split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain));
    }
    pattern.eq_ignore_ascii_case(&host.to_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_label_and_never_for_part_of_an_address() {
        let names = |pattern, host| names_host(pattern, &ServerName::try_from(host).unwrap());
        assert!(names("DB.example.com", "db.example.com") && names("127.0.0.1", "127.0.0.1"));
        assert!(names("*.example.com", "db.example.com"));
        assert!(!names("*.example.com", "example.com") && !names("*.example.com", "a.db.example.com"));
        assert!(!names("*.0.0.1", "127.0.0.1") && !names("example.com", "db.example.com"));
    }
}
