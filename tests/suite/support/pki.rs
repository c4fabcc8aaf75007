//! A throwaway certificate authority, with a certificate for the loopback server and one for a client.

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gobblin_net::tls;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PublicKeyData, SigningKey};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tempfile::TempDir;

/// The form of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Usual,
    /// It is its own authority, as `openssl req -x509` makes it.
    SelfSigned,
    /// As [`Self::SelfSigned`], and past its last day.
    Expired,
    /// It has no alternative names.
    CommonNameOnly,
    /// X.509 version 1, signed by the authority.
    Version1,
}

impl Form {
    /// The forms that OpenSSL accepts, and rustls alone would not.
    pub const OLD: [Self; 3] = [Self::SelfSigned, Self::CommonNameOnly, Self::Version1];
}

const AUTHORITY: &str = "test authority";
/// A host that is not loopback, which only a test's own proxy leads to.
pub const BEHIND_PROXY: &str = "collector.invalid";

/// A folder with `ca.pem`, and `.pem` and `.key` files for `server` and `client`.
pub struct Pki(TempDir);

impl Pki {
    pub fn new() -> Self {
        Self::with(Form::Usual)
    }

    /// Only the usual certificate names `localhost` and [`BEHIND_PROXY`] as well as 127.0.0.1.
    pub fn with(form: Form) -> Self {
        let pki = Self(TempDir::new().unwrap());
        let mut authority = named(AUTHORITY, &["127.0.0.1"]);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        if form == Form::Expired {
            authority.not_after = rcgen::date_time_ymd(2020, 1, 1);
        }
        let authority_key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let authority = CertifiedIssuer::self_signed(authority, authority_key).unwrap();
        std::fs::write(pki.file("ca.pem"), authority.pem()).unwrap();

        let key = KeyPair::generate().unwrap();
        let usual = named("etl", &["localhost", "127.0.0.1", BEHIND_PROXY]).signed_by(&key, &authority).unwrap().pem();
        pki.write("client", &usual, &key);
        match form {
            Form::Usual => pki.write("server", &usual, &key),
            Form::SelfSigned | Form::Expired => pki.write("server", &authority.pem(), authority.key()),
            Form::CommonNameOnly => {
                pki.write("server", &named("127.0.0.1", &[]).signed_by(&key, &authority).unwrap().pem(), &key);
            }
            Form::Version1 => pki.write("server", &version_1(&key, "127.0.0.1", authority.key(), AUTHORITY), &key),
        }
        pki
    }

    /// The server's side of TLS, for these application protocols. It wants the client's certificate.
    pub fn acceptor(&self, protocols: &[&str]) -> tokio_rustls::TlsAcceptor {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let roots = tls::roots(Some(&self.file("ca.pem"))).unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        self.acceptor_of(clients, protocols)
    }

    pub fn acceptor_of_any_client(&self) -> tokio_rustls::TlsAcceptor {
        self.acceptor_of(WebPkiClientVerifier::no_client_auth(), &[])
    }

    fn acceptor_of(&self, clients: Arc<dyn ClientCertVerifier>, protocols: &[&str]) -> tokio_rustls::TlsAcceptor {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        // The usual way to give a certificate would parse it, and refuse one of version 1.
        let key =
            provider.key_provider.load_private_key(PrivateKeyDer::from_pem_file(self.file("server.key")).unwrap());
        let identity = CertifiedKey::new(tls::certificates(&self.file("server.pem")).unwrap(), key.unwrap());
        let mut config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        Arc::new(config).into()
    }

    pub fn write(&self, holder: &str, certificate: &str, key: &KeyPair) {
        std::fs::write(self.file(&format!("{holder}.pem")), certificate).unwrap();
        std::fs::write(self.file(&format!("{holder}.key")), key.serialize_pem()).unwrap();
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

pub fn named(common_name: &str, alternatives: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(alternatives.iter().map(|name| name.to_string()).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

/// rcgen writes only version 3, so this one is put together by hand (RFC 5280, section 4.1).
pub fn version_1(key: &KeyPair, subject: &str, authority: &KeyPair, issuer: &str) -> String {
    fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
        let content = parts.concat();
        let length = match (content.len() as u16).to_be_bytes() {
            [0, low @ ..=0x7f] => vec![low],
            [0, low] => vec![0x81, low],
            [high, low] => vec![0x82, high, low],
        };
        [&[tag], &length[..], &content].concat()
    }
    let sequence = |parts: &[&[u8]]| der(0x30, parts);
    let name = |text: &str| {
        let common_name = sequence(&[&der(0x06, &[&[0x55, 0x04, 0x03]]), &der(0x0c, &[text.as_bytes()])]);
        sequence(&[&der(0x31, &[&common_name])])
    };
    let ecdsa_with_sha256 = sequence(&[&der(0x06, &[&[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x03, 0x02]])]);
    let validity = sequence(&[&der(0x17, &[b"200101000000Z"]), &der(0x18, &[b"40000101000000Z"])]);
    let serial_number = der(0x02, &[&[1]]);
    let public_key = key.subject_public_key_info();
    let signed = sequence(&[&serial_number, &ecdsa_with_sha256, &name(issuer), &validity, &name(subject), &public_key]);
    let signature = der(0x03, &[&[0], &authority.sign(&signed).unwrap()]);
    let text = BASE64_STANDARD.encode(sequence(&[&signed, &ecdsa_with_sha256, &signature]));
    let lines: Vec<_> = text.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}
