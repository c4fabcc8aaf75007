//! What the checks need to know of an X.509 certificate of any version.

use std::net::IpAddr;

use rustls::CertificateError;
use rustls::pki_types::{ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime};
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{self, Decode, Encode, Reader, SliceReader};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::name::Name;

#[derive(Debug)]
pub(super) struct Certificate {
    pub fields: TbsCertificateInner<Raw>,
    /// The bytes that the issuer has signed. Encoding `fields` again may give others.
    signed_part: Vec<u8>,
    signature_algorithm: Vec<u8>,
    signature: Vec<u8>,
    pub public_key: SubjectPublicKeyInfoDer<'static>,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self, CertificateError> {
        Self::decode(der).map_err(|_| CertificateError::BadEncoding)
    }

    fn decode(der: &[u8]) -> der::Result<Self> {
        let whole = CertificateInner::<Raw>::from_der(der)?;
        let mut parts = SliceReader::new(AnyRef::from_der(der)?.value())?;
        Ok(Self {
            signed_part: parts.tlv_bytes()?.to_vec(),
            signature_algorithm: AnyRef::decode(&mut parts)?.value().to_vec(),
            signature: whole.signature.raw_bytes().to_vec(),
            public_key: whole.tbs_certificate.subject_public_key_info.to_der()?.into(),
            fields: whole.tbs_certificate,
        })
    }

    pub fn extension<T: AssociatedOid + for<'a> Decode<'a>>(&self) -> Result<Option<T>, CertificateError> {
        let found = self.fields.get::<T>().map_err(|_| CertificateError::BadEncoding)?;
        Ok(found.map(|(_is_critical, extension)| extension))
    }

    pub fn verify_time(&self, now: UnixTime) -> Result<(), CertificateError> {
        let validity = &self.fields.validity;
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            Err(CertificateError::NotValidYet)
        } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            Err(CertificateError::Expired)
        } else {
            Ok(())
        }
    }

    pub fn is_self_issued(&self) -> bool {
        is_same_name(&self.fields.issuer, &self.fields.subject)
    }

    pub fn is_issued_by(&self, issuer: &Self, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        let mut algorithms = algorithms.to_vec();
        algorithms.retain(|algorithm| algorithm.signature_alg_id().as_ref() == self.signature_algorithm);
        is_same_name(&self.fields.issuer, &issuer.fields.subject)
            && is_signed(&issuer.public_key, &algorithms, &self.signed_part, &self.signature)
    }

    pub fn alternative_names(&self) -> Result<Vec<GeneralName>, CertificateError> {
        Ok(self.extension::<SubjectAltName>()?.map(|names| names.0).unwrap_or_default())
    }

    /// Matches as libpq does: the common name counts unless there is an alternative name of the host's kind.
    pub fn names(&self, host: &ServerName<'_>) -> Result<bool, CertificateError> {
        let address = address_of(host);
        let mut has_name_of_its_kind = false;
        for name in self.alternative_names()? {
            let (is_of_its_kind, is_match) = match &name {
                GeneralName::DnsName(pattern) => (address.is_none(), names_host(pattern.as_str(), host)),
                GeneralName::IpAddress(octets) => (address.is_some(), address.as_deref() == Some(octets.as_bytes())),
                _ => continue,
            };
            if is_match {
                return Ok(true);
            }
            has_name_of_its_kind |= is_of_its_kind;
        }
        Ok(!has_name_of_its_kind && self.common_name().is_some_and(|pattern| names_host(pattern, host)))
    }

    pub fn common_name(&self) -> Option<&str> {
        let mut attributes = self.fields.subject.0.iter().flat_map(|part| part.0.iter());
        str::from_utf8(attributes.find(|attribute| attribute.oid == COMMON_NAME)?.value.value()).ok()
    }
}

/// Names are alike whatever their case and the type of their strings (RFC 5280, section 7.1).
pub(super) fn is_same_name(one: &Name, other: &Name) -> bool {
    one == other || one.to_string().eq_ignore_ascii_case(&other.to_string())
}

/// The octets of a host that is an IP address.
pub(super) fn address_of(host: &ServerName<'_>) -> Option<Vec<u8>> {
    let ServerName::IpAddress(address) = host else { return None };
    match IpAddr::from(*address) {
        IpAddr::V4(address) => Some(address.octets().into()),
        IpAddr::V6(address) => Some(address.octets().into()),
    }
}

/// Whether `key` has signed `message` by one of `algorithms`.
pub(super) fn is_signed(
    key: &SubjectPublicKeyInfoDer<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let Ok(key) = webpki::RawPublicKeyEntity::try_from(key) else { return false };
    algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
}

/// Whether `pattern` stands for `host`. A leading `*` stands for one label of a domain name.
fn names_host(pattern: &str, host: &ServerName<'_>) -> bool {
    let text = host.to_str();
    let text = text.trim_end_matches('.');
    if let (Some(domain), ServerName::DnsName(_)) = (pattern.strip_prefix("*."), host) {
        return text.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain));
    }
    pattern.trim_end_matches('.').eq_ignore_ascii_case(text)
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
