//! A server's certificate is taken or refused as `psql` takes or refuses it.

use std::io;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, KeyPair, KeyUsagePurpose, NameConstraints, SignatureAlgorithm, date_time_ymd,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::support::pipeline::Sandbox;
use crate::support::pki::{Pki, named, version_1};

/// It is never looked up, as the URL gives the address.
const HOST: &str = "db.example.test";
/// What the server says to a client that goes on to log in.
const TRUSTED: &str = "you have trusted me";

/// What a server shows, and what its client trusts.
struct Setup {
    host: &'static str,
    root: CertificateParams,
    intermediate: Option<CertificateParams>,
    leaf: CertificateParams,
    leaf_algorithm: &'static SignatureAlgorithm,
    oddity: Option<Oddity>,
}

#[derive(PartialEq)]
enum Oddity {
    Version1,
    SelfSigned,
    IntermediateNotSent,
    RootSent,
    /// The client trusts a root with the same name and another key.
    OtherRoot,
    /// The client's file has the root's expired certificate before its new one.
    RenewedRoot,
}

/// The strictest `sslmode` that connects.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Passes {
    Neither,
    VerifyCa,
    VerifyFull,
}

type Row = (&'static str, Passes, fn(&mut Setup));

#[rustfmt::skip]
fn table() -> Vec<Row> {
    use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
    use KeyUsagePurpose::{CrlSign, DigitalSignature, KeyCertSign};
    use Passes::{Neither, VerifyCa, VerifyFull};
    vec![
        ("the usual", VerifyFull, |_| {}),
        ("another host", VerifyCa, |s| s.leaf = named("other", &["other.example.test"])),
        ("upper case", VerifyFull, |s| s.leaf = named("db", &["DB.Example.Test"])),
        ("a wildcard", VerifyFull, |s| s.leaf = named("db", &["*.example.test"])),
        ("a wildcard for two labels", VerifyCa, |s| s.leaf = named("db", &["*.test"])),
        ("a wildcard within a label", VerifyCa, |s| s.leaf = named("db", &["d*.example.test"])),
        ("a common name alone", VerifyFull, |s| s.leaf = named(HOST, &[])),
        ("a wildcard as common name", VerifyFull, |s| s.leaf = named("*.example.test", &[])),
        ("a common name beside an address", VerifyFull, |s| s.leaf = named(HOST, &["127.0.0.1"])),
        ("a common name beside another name", VerifyCa, |s| s.leaf = named(HOST, &["other.example.test"])),
        ("an address", VerifyFull, |s| (s.host, s.leaf) = ("127.0.0.1", named("db", &["127.0.0.1"]))),
        ("an address as common name", VerifyFull, |s| (s.host, s.leaf) = ("127.0.0.1", named("127.0.0.1", &[HOST]))),
        ("the same beside another address", VerifyCa, |s| (s.host, s.leaf) = ("127.0.0.1", named("127.0.0.1", &["::1"]))),
        ("an Ed25519 key", VerifyFull, |s| s.leaf_algorithm = &rcgen::PKCS_ED25519),
        ("a P-521 key", VerifyFull, |s| s.leaf_algorithm = &rcgen::PKCS_ECDSA_P521_SHA512),
        ("marked as an authority", VerifyFull, |s| s.leaf.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)),
        ("version 1", VerifyFull, |s| s.oddity = Some(Oddity::Version1)),
        ("its own authority", VerifyFull, |s| s.oddity = Some(Oddity::SelfSigned)),
        ("expired", Neither, |s| s.leaf.not_after = date_time_ymd(2020, 1, 1)),
        ("not valid yet", Neither, |s| s.leaf.not_before = date_time_ymd(3000, 1, 1)),
        ("for servers and clients", VerifyFull, |s| s.leaf.extended_key_usages = vec![ClientAuth, ServerAuth]),
        ("for clients", Neither, |s| s.leaf.extended_key_usages = vec![ClientAuth]),
        ("a key for revocation lists", Neither, |s| (s.leaf.is_ca, s.leaf.key_usages) = (IsCa::ExplicitNoCa, vec![CrlSign])),
        ("an unknown extension", VerifyFull, |s| s.leaf.custom_extensions = vec![unknown_extension(false)]),
        ("an unknown critical extension", Neither, |s| s.leaf.custom_extensions = vec![unknown_extension(true)]),
        ("another root", Neither, |s| s.oddity = Some(Oddity::OtherRoot)),
        ("a root that is sent too", VerifyFull, |s| s.oddity = Some(Oddity::RootSent)),
        ("an expired root", Neither, |s| s.root.not_after = date_time_ymd(2020, 1, 1)),
        ("a root valid since 1960", VerifyFull, |s| s.root.not_before = date_time_ymd(1960, 1, 1)),
        ("a renewed root", VerifyFull, |s| s.oddity = Some(Oddity::RenewedRoot)),
        ("a root that is no authority", Neither, |s| s.root.is_ca = IsCa::ExplicitNoCa),
        ("a root that may not sign certificates", Neither, |s| s.root.key_usages = vec![DigitalSignature]),
        ("a root that may", VerifyFull, |s| s.root.key_usages = vec![KeyCertSign]),
        ("a root confined to the domain", VerifyFull, |s| s.root.name_constraints = confined(&["example.test"], &[])),
        ("a root confined to another", Neither, |s| s.root.name_constraints = confined(&["ample.test"], &[])),
        ("a root barred from the domain", Neither, |s| s.root.name_constraints = confined(&[], &["example.test"])),
        ("a common name in the root's domain", VerifyFull, |s| {
            (s.leaf, s.root.name_constraints) = (named(HOST, &[]), confined(&["example.test"], &[]));
        }),
        ("a common name outside it", Neither, |s| {
            (s.leaf, s.root.name_constraints) = (named(HOST, &[]), confined(&["other.test"], &[]));
        }),
        ("an intermediate", VerifyFull, |s| _ = s.add_intermediate()),
        ("version 1 below one", VerifyFull, |s| {
            s.add_intermediate();
            s.oddity = Some(Oddity::Version1);
        }),
        ("one that is not sent", Neither, |s| {
            s.add_intermediate();
            s.oddity = Some(Oddity::IntermediateNotSent);
        }),
        ("one that has expired", Neither, |s| s.add_intermediate().not_after = date_time_ymd(2020, 1, 1)),
        ("one that is a server's", Neither, |s| s.add_intermediate().is_ca = IsCa::ExplicitNoCa),
        ("one with no mark", Neither, |s| s.add_intermediate().is_ca = IsCa::NoCa),
        ("one for clients", Neither, |s| s.add_intermediate().extended_key_usages = vec![ClientAuth]),
        ("one confined to another domain", Neither, |s| s.add_intermediate().name_constraints = confined(&["other.test"], &[])),
        ("one more than the root allows", Neither, |s| {
            s.add_intermediate();
            s.root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        }),
    ]
}

fn authority(name: &str) -> CertificateParams {
    let mut params = named(name, &[]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn unknown_extension(is_critical: bool) -> CustomExtension {
    let mut extension = CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 32473, 1], vec![5, 0]);
    extension.set_criticality(is_critical);
    extension
}

fn confined(permitted: &[&str], excluded: &[&str]) -> Option<NameConstraints> {
    let subtrees = |domains: &[&str]| domains.iter().map(|&domain| GeneralSubtree::DnsName(domain.into())).collect();
    Some(NameConstraints { permitted_subtrees: subtrees(permitted), excluded_subtrees: subtrees(excluded) })
}

impl Setup {
    fn usual() -> Self {
        Self {
            host: HOST,
            root: authority("root"),
            intermediate: None,
            leaf: named("db", &[HOST]),
            leaf_algorithm: &rcgen::PKCS_ECDSA_P256_SHA256,
            oddity: None,
        }
    }

    fn add_intermediate(&mut self) -> &mut CertificateParams {
        self.intermediate.insert(authority("intermediate"))
    }

    /// Writes the server's files, and `root.pem` for the client.
    fn write(self, pki: &Pki) {
        let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let root = CertifiedIssuer::self_signed(self.root.clone(), new_key()).unwrap();
        let intermediate =
            self.intermediate.map(|params| CertifiedIssuer::signed_by(params, new_key(), &root).unwrap());
        let (issuer, issuer_name) = intermediate.as_ref().map_or((&root, "root"), |issuer| (issuer, "intermediate"));
        let key = KeyPair::generate_for(self.leaf_algorithm).unwrap();
        let mut shown = match self.oddity {
            Some(Oddity::Version1) => version_1(&key, HOST, issuer.key(), issuer_name),
            Some(Oddity::SelfSigned) => self.leaf.self_signed(&key).unwrap().pem(),
            _ => self.leaf.signed_by(&key, issuer).unwrap().pem(),
        };
        let trusted = match self.oddity {
            Some(Oddity::SelfSigned) => shown.clone(),
            Some(Oddity::OtherRoot) => self.root.self_signed(&new_key()).unwrap().pem(),
            Some(Oddity::RenewedRoot) => {
                let mut expired = self.root;
                expired.not_after = date_time_ymd(2020, 1, 1);
                expired.self_signed(root.key()).unwrap().pem() + &root.pem()
            }
            _ => root.pem(),
        };
        if self.oddity != Some(Oddity::IntermediateNotSent) {
            shown.extend(intermediate.map(|intermediate| intermediate.pem()));
        }
        if self.oddity == Some(Oddity::RootSent) {
            shown += &root.pem();
        }
        pki.write("server", &shown, &key);
        std::fs::write(pki.file("root.pem"), trusted).unwrap();
    }
}

/// A server that goes only as far as a client's first message.
struct Front {
    sandbox: Sandbox,
    pki: Pki,
    runtime: tokio::runtime::Runtime,
}

impl Front {
    fn new() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let sandbox = Sandbox::new().set("job.history.store.enabled", "true").with_path();
        Self { sandbox: sandbox.env("HOME", sandbox.path("")), pki: Pki::new(), runtime }
    }

    /// Returns the URL, to which options can be added.
    fn show(&self, setup: Setup) -> String {
        let host = setup.host;
        setup.write(&self.pki);
        let listener = self.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let tls = self.pki.acceptor_of_any_client();
        self.runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, tls.clone()));
            }
        });
        format!("postgres://etl@{host}:{port}/history?hostaddr=127.0.0.1&gssencmode=disable")
    }

    /// Whether `psql` trusts the server, and whether `gobblin` does. Neither may fail for another reason.
    fn is_trusted(&self, url: &str) -> [bool; 2] {
        let psql = self.sandbox.launch(self.sandbox.command("psql", &["-X", url]));
        let gobblin = self.sandbox.set("job.history.store.url", url).spawn_gobblin(&["runs"]);
        [psql, gobblin].map(|running| {
            let said = running.finish().stderr;
            assert!(
                [TRUSTED, "certificate", "SSL error", "sslrootcert"].iter().any(|part| said.contains(part)),
                "{said}"
            );
            said.contains(TRUSTED)
        })
    }
}

async fn serve(mut client: TcpStream, tls: TlsAcceptor) -> io::Result<()> {
    client.set_nodelay(true)?;
    let _request_for_tls = client.read_u64().await?;
    client.write_all(b"S").await?;
    let mut client = tls.accept(client).await?;
    let mut startup = vec![0; client.read_u32().await? as usize - 4];
    client.read_exact(&mut startup).await?;
    let error = format!("SFATAL\0C28000\0M{TRUSTED}\0\0");
    client.write_all(&[b"E", &(error.len() as u32 + 4).to_be_bytes()[..], error.as_bytes()].concat()).await?;
    client.shutdown().await
}

#[test]
#[ignore = "needs psql"]
fn each_certificate_is_judged_as_psql_judges_it() {
    let front = Front::new();
    let mut differences = Vec::new();
    for (name, passes, change) in table() {
        let mut setup = Setup::usual();
        change(&mut setup);
        let url = format!("{}&sslrootcert={}", front.show(setup), front.pki.file("root.pem").display());
        for (mode, expected) in
            [("verify-ca", passes != Passes::Neither), ("verify-full", passes == Passes::VerifyFull)]
        {
            let [psql, gobblin] = front.is_trusted(&format!("{url}&sslmode={mode}"));
            if psql != expected || gobblin != expected {
                differences.push(format!("{name}, {mode}: expected {expected}, psql {psql}, gobblin {gobblin}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
#[ignore = "needs psql"]
fn verify_ca_does_not_fall_back_on_the_systems_authorities() {
    let mut front = Front::new();
    front.sandbox = front.sandbox.env("SSL_CERT_FILE", front.pki.file("root.pem"));
    let url = front.show(Setup::usual());
    assert_eq!(front.is_trusted(&format!("{url}&sslmode=require")), [true, true]);
    assert_eq!(front.is_trusted(&format!("{url}&sslmode=verify-ca")), [false, false]);
}
