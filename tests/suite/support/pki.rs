//! A throwaway certificate authority, with a certificate for the loopback server and one for a client.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub struct Pki(TempDir);

impl Pki {
    pub fn new() -> Self {
        let pki = Self(TempDir::new().unwrap());
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(pki.file("ca.pem"), authority.pem()).unwrap();
        for holder in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            let names = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
            std::fs::write(pki.file(&format!("{holder}.pem")), names.signed_by(&key, &authority).unwrap().pem())
                .unwrap();
            std::fs::write(pki.file(&format!("{holder}.key")), key.serialize_pem()).unwrap();
        }
        pki
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}
