//! Checks a chain up to an authority that the user has named, by OpenSSL's rules.
//!
//! webpki follows the rules of the public web, and cannot be told otherwise. Private servers often break them in ways
//! that OpenSSL, and so `psql`, `mysql` and `curl`, accept: a server's certificate is marked as an authority, as
//! `openssl req -x509` makes it, or is of version 1, as `openssl x509 -req` made it until OpenSSL 3.2.

use rustls::CertificateError;
use rustls::pki_types::{DnsName, ServerName, SignatureVerificationAlgorithm, UnixTime};
use x509_cert::Version;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc5280;
use x509_cert::ext::pkix::constraints::name::GeneralSubtree;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints};

use super::certificate::{Certificate, address_of, is_same_name};

const MAX_ISSUERS: usize = 8;
/// The extensions that may be critical. Those on policies matter only to a client that asks for one.
const KNOWN_EXTENSIONS: [ObjectIdentifier; 10] = [
    rfc5280::ID_CE_BASIC_CONSTRAINTS,
    rfc5280::ID_CE_CERTIFICATE_POLICIES,
    rfc5280::ID_CE_CRL_DISTRIBUTION_POINTS,
    rfc5280::ID_CE_EXT_KEY_USAGE,
    rfc5280::ID_CE_INHIBIT_ANY_POLICY,
    rfc5280::ID_CE_KEY_USAGE,
    rfc5280::ID_CE_NAME_CONSTRAINTS,
    rfc5280::ID_CE_POLICY_CONSTRAINTS,
    rfc5280::ID_CE_POLICY_MAPPINGS,
    rfc5280::ID_CE_SUBJECT_ALT_NAME,
];

type Result<T = ()> = std::result::Result<T, CertificateError>;

pub(super) struct Chain<'a> {
    pub leaf: &'a Certificate,
    pub intermediates: &'a [Certificate],
    pub authorities: &'a [Certificate],
    /// The host, if the leaf is taken as proof of it.
    pub host: Option<&'a ServerName<'a>>,
    pub now: UnixTime,
}

impl Chain<'_> {
    pub fn verify(&self, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> Result {
        let issuers = self.issuers(algorithms)?;
        self.verify_usable(self.leaf)?;
        if let Some(usage) = self.leaf.extension::<KeyUsage>()?
            && !(usage.digital_signature() || usage.key_encipherment() || usage.key_agreement())
        {
            return Err(CertificateError::InvalidPurpose);
        }
        for (index, issuer) in issuers.iter().enumerate() {
            self.verify_usable(issuer)?;
            let below = issuers[..index].iter().filter(|issuer| !issuer.is_self_issued()).count();
            if !may_issue(issuer, below, index + 1 == issuers.len())? {
                return Err(CertificateError::InvalidPurpose);
            }
            if let Some(constraints) = issuer.extension::<NameConstraints>()? {
                verify_constraints(&constraints, self.leaf, true, self.host)?;
                for below in issuers[..index].iter().filter(|issuer| !issuer.is_self_issued()) {
                    verify_constraints(&constraints, below, false, None)?;
                }
            }
        }
        Ok(())
    }

    /// The certificates above the leaf, up to an authority.
    fn issuers(&self, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> Result<Vec<&Certificate>> {
        let mut issuers = Vec::new();
        let mut last = self.leaf;
        while issuers.len() < MAX_ISSUERS {
            if let Some(authority) = self.issuer_among(self.authorities, last, algorithms) {
                issuers.push(authority);
                return Ok(issuers);
            }
            let Some(issuer) = self.issuer_among(self.intermediates, last, algorithms) else { break };
            issuers.push(issuer);
            last = issuer;
        }
        Err(CertificateError::UnknownIssuer)
    }

    fn issuer_among<'c>(
        &self,
        candidates: &'c [Certificate],
        subject: &Certificate,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> Option<&'c Certificate> {
        let issuers = candidates.iter().filter(|candidate| subject.is_issued_by(candidate, algorithms));
        // An authority that has been renewed may lie beside its expired certificate.
        issuers.min_by_key(|issuer| issuer.verify_time(self.now).is_err())
    }

    /// What holds for every certificate of a chain.
    fn verify_usable(&self, certificate: &Certificate) -> Result {
        certificate.verify_time(self.now)?;
        let mut extensions = certificate.fields.extensions.iter().flatten();
        if extensions.any(|extension| extension.critical && !KNOWN_EXTENSIONS.contains(&extension.extn_id)) {
            return Err(CertificateError::UnhandledCriticalExtension);
        }
        match certificate.extension::<ExtendedKeyUsage>()? {
            Some(purposes) if !purposes.0.contains(&rfc5280::ID_KP_SERVER_AUTH) => {
                Err(CertificateError::InvalidPurpose)
            }
            _ => Ok(()),
        }
    }
}

/// The host is held to them too, as a common name or a wildcard may be what stands for it.
fn verify_constraints(
    constraints: &NameConstraints,
    certificate: &Certificate,
    is_leaf: bool,
    host: Option<&ServerName<'_>>,
) -> Result {
    let alternatives = certificate.alternative_names()?;
    let host = host.map(|host| (address_of(host), host.to_str()));
    let mut names = vec![Constrained::Subject(certificate)];
    for name in &alternatives {
        match name {
            GeneralName::DnsName(domain) => names.push(Constrained::Domain(domain.as_str())),
            GeneralName::IpAddress(octets) => names.push(Constrained::Address(octets.as_bytes())),
            _ => {}
        }
    }
    let has_domain = names.iter().any(|name| matches!(name, Constrained::Domain(_)));
    if is_leaf && !has_domain {
        names.extend(certificate.common_name().filter(|name| is_domain(name)).map(Constrained::Domain));
    }
    match &host {
        Some((Some(octets), _)) => names.push(Constrained::Address(octets)),
        Some((None, domain)) => names.push(Constrained::Domain(domain)),
        None => {}
    }
    for name in names {
        let verdicts = |subtrees: &Option<Vec<GeneralSubtree>>| -> Vec<bool> {
            subtrees.iter().flatten().filter_map(|subtree| name.is_within(&subtree.base)).collect()
        };
        let permitted = verdicts(&constraints.permitted_subtrees);
        let is_permitted = permitted.is_empty() || permitted.contains(&true);
        if !is_permitted || verdicts(&constraints.excluded_subtrees).contains(&true) {
            return Err(CertificateError::NotValidForName);
        }
    }
    Ok(())
}

/// Whether a common name looks like a host's, and not like `Example Inc.` or `db`.
fn is_domain(name: &str) -> bool {
    name.contains('.') && DnsName::try_from(name).is_ok()
}

/// Whether `issuer` may stand above so many other authorities. One that the user has named needs no mark as such
/// if it is too old to have one, or says by its key's usage that it signs certificates.
fn may_issue(issuer: &Certificate, below: usize, is_named: bool) -> Result<bool> {
    let usage = issuer.extension::<KeyUsage>()?;
    if usage.is_some_and(|usage| !usage.key_cert_sign()) {
        return Ok(false);
    }
    Ok(match issuer.extension::<BasicConstraints>()? {
        Some(basic) => basic.ca && basic.path_len_constraint.is_none_or(|max| below <= usize::from(max)),
        None => is_named && (usage.is_some() || issuer.fields.version == Version::V1),
    })
}

/// A name to which an authority may be confined.
enum Constrained<'a> {
    Subject(&'a Certificate),
    Domain(&'a str),
    Address(&'a [u8]),
}

impl Constrained<'_> {
    /// `None` if the subtree at `base` is of another kind of name (RFC 5280, section 4.2.1.10).
    fn is_within(&self, base: &GeneralName) -> Option<bool> {
        match (self, base) {
            (Self::Subject(certificate), GeneralName::DirectoryName(base)) => {
                let start = certificate.fields.subject.0.iter().take(base.0.len()).cloned().collect::<Vec<_>>();
                Some(is_same_name(&start.into(), base))
            }
            (Self::Domain(domain), GeneralName::DnsName(base)) => {
                let base = base.as_str().to_ascii_lowercase();
                let domain = domain.trim_end_matches('.').to_ascii_lowercase();
                let Some(rest) = domain.strip_suffix(&base) else { return Some(false) };
                Some(rest.is_empty() || rest.ends_with('.') || base.is_empty() || base.starts_with('.'))
            }
            (Self::Address(octets), GeneralName::IpAddress(base)) => {
                let (network, mask) = base.as_bytes().split_at(base.as_bytes().len() / 2);
                let is_alike = |index: usize| (octets[index] ^ network[index]) & mask[index] == 0;
                Some(network.len() == octets.len() && (0..octets.len()).all(is_alike))
            }
            _ => None,
        }
    }
}
