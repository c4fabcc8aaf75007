//! Outages, refusals, TLS and logins, and what `doctor` says of them.

use super::{ALERT, NONE, alert_after};
use crate::support::mail::MailServer;
use crate::support::pipeline::Sandbox;
use crate::support::pki::Pki;
use crate::support::{assert_has, contents_under, free_port};

#[test]
#[ignore = "needs mailpit"]
fn an_alert_waits_out_an_outage_and_arrives_once() {
    let server = MailServer::start();
    let sandbox = server.alerting(&Sandbox::new());
    let fail = || {
        assert_has(
            sandbox.set("shutdown.timeout", "1s").run(&["fail=1", "sink=none"]).code(0).stderr,
            "for the next run or `gobblin check`",
        )
    };
    server.proxy.cut();
    fail();
    assert_has(sandbox.gobblin(&["check"]).code(1).stdout, "failure: the mail server 127.0.0.1:");
    server.proxy.mend();
    sandbox.gobblin(&["check"]).code(1);
    assert_eq!(server.subjects(), [ALERT]);

    server.answer_with(Some(451));
    fail();
    server.answer_with(None);
    sandbox.run(&["sink=none"]).quiet();
    sandbox.gobblin(&["check"]).code(0);
    assert_eq!(server.subjects(), [alert_after(2)]);
}

#[test]
#[ignore = "needs mailpit"]
fn a_refusal_is_set_aside_and_one_bad_recipient_keeps_the_mail_from_nobody_else() {
    let server = MailServer::with(&["--smtp-allowed-recipients", "^oncall@"]);
    let sandbox = server.alerting(&Sandbox::new());
    server.answer_with(Some(550));
    assert_has(sandbox.run(&["fail=1"]).code(0).stderr, "set aside");
    server.answer_with(None);
    assert_has(sandbox.gobblin(&["check"]).code(1).stdout, "550");
    assert_eq!(server.subjects(), NONE);

    let said = sandbox.set("email.tos", "gone@example.com, oncall@example.com,").run(&["fail=1"]).stderr;
    assert!(said.contains("gone@example.com: ") && said.contains("the other recipients have the mail"), "{said}");
    assert_eq!(server.subjects(), [alert_after(2)]);
}

const PASSWORD: &str = "correct-horse";

fn secured(pki: &Pki, mode: &str) -> MailServer {
    std::fs::write(pki.file("logins"), format!("etl:{PASSWORD}\n")).unwrap();
    let [certificate, key, logins] =
        ["server.pem", "server.key", "logins"].map(|name| pki.file(name).display().to_string());
    let tls = [
        "--smtp-tls-cert",
        &certificate,
        "--smtp-tls-key",
        &key,
        if mode == "tls" { "--smtp-require-tls" } else { "--smtp-require-starttls" },
    ];
    MailServer::with(
        &[&["--smtp-auth-file", &logins][..], if mode == "none" { &["--smtp-auth-allow-insecure"][..] } else { &tls }]
            .concat(),
    )
}

fn logging_in(server: &MailServer, pki: &Pki, mode: &str) -> Sandbox {
    let sandbox = server.alerting(&Sandbox::new()).set("email.tls", mode).set("email.ca.file", pki.file("ca.pem"));
    sandbox.set("email.user", "etl").set("email.password", PASSWORD)
}

#[test]
#[ignore = "needs mailpit"]
fn every_tls_mode_delivers_with_a_login() {
    let pki = Pki::new();
    for mode in ["none", "starttls", "tls"] {
        let server = secured(&pki, mode);
        let sandbox = logging_in(&server, &pki, mode);
        sandbox.run(&["fail=1"]).quiet();
        assert_eq!(server.subjects(), [ALERT]);
        assert_eq!(String::from_utf8_lossy(&server.proxy.heard.lock().unwrap()).contains("AUTH PLAIN"), mode == "none");
        assert_has(
            sandbox.set("email.password", "wrong-horse").gobblin(&["doctor"]).code(1).stdout,
            "check email.user and email.password",
        );
    }
}

#[test]
#[ignore = "needs mailpit"]
fn a_link_that_is_not_safe_carries_no_credential_and_the_fix_is_named() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let cases = [
        ("starttls", "starttls", &stranger, "email.ca.file"),
        ("tls", "tls", &stranger, "email.ca.file"),
        ("none", "starttls", &pki, "does not offer STARTTLS"),
        ("starttls", "tls", &pki, "write email.tls=starttls"),
    ];
    for (served, asked, trusted, fix) in cases {
        let server = secured(&pki, served);
        let sandbox = logging_in(&server, trusted, asked);
        let said = sandbox.run(&["fail=1"]).code(0).stderr;
        assert!(said.contains(fix) && said.contains("kept for the next run"), "{said}");
        assert!(!String::from_utf8_lossy(&server.proxy.heard.lock().unwrap()).contains("AUTH"));
        assert!(server.take().is_empty() && !contents_under(&sandbox.path("work")).contains(PASSWORD));
    }
    let server = secured(&pki, "tls");
    assert_has(logging_in(&server, &pki, "starttls").gobblin(&["doctor"]).code(1).stdout, "write email.tls=tls");
}

#[test]
#[ignore = "needs mailpit"]
fn doctor_lists_settings_tries_destinations_and_sends_a_test() {
    let (pki, collector) = (Pki::new(), crate::support::collector::Collector::start());
    let server = secured(&pki, "starttls");
    let sandbox = logging_in(&server, &pki, "starttls")
        .set("job.history.store.enabled", "true")
        .config("a.properties", "\nmetrics.log.dir=logs");
    let shown = sandbox
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)
        .gobblin(&["doctor", "--send-test-mail"])
        .code(0)
        .stdout;
    let words = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "email.password GOBBLIN_EMAIL_PASSWORD ***",
        "a.properties:2 logs",
        "ok the history at sqlite:",
        "ok traces to",
        "ok metrics to",
        "ok a test mail",
    ] {
        assert_has(&words, part);
    }
    assert!(!shown.contains(PASSWORD));
    assert_eq!(server.subjects(), ["Gobblin notification: test mail"]);

    let nowhere = format!("127.0.0.1:{}", free_port());
    let broken = sandbox
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{nowhere}"))
        .set("job.history.store.url", format!("postgres://etl:hunter22@{nowhere}/etl"));
    server.proxy.cut();
    let shown = broken.gobblin(&["doctor"]).code(1).stdout;
    assert!(shown.matches("FAILED").count() == 4 && !shown.contains("hunter22"), "{shown}");
}

#[test]
#[ignore = "needs mailpit"]
fn a_self_signed_certificate_serves_as_the_authority_and_each_fault_names_its_fix() {
    for (name, last_year, is_trusted, fix) in [
        ("127.0.0.1", 2999, true, None),
        ("127.0.0.1", 2999, false, Some("the certificate itself if it is self-signed")),
        ("mail.example.com", 2999, true, Some("write email.host as the certificate names the server")),
        ("127.0.0.1", 2001, true, Some("have the server's certificate renewed")),
    ] {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut parameters = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        parameters.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let pki = Pki::new();
        std::fs::write(pki.file("server.pem"), parameters.self_signed(&key).unwrap().pem()).unwrap();
        std::fs::write(pki.file("server.key"), key.serialize_pem()).unwrap();
        let server = secured(&pki, "starttls");
        let ca_file = if is_trusted { pki.file("server.pem") } else { Default::default() };
        let finished = logging_in(&server, &pki, "starttls").set("email.ca.file", ca_file).run(&["fail=1"]);
        assert_eq!(server.take().len(), usize::from(fix.is_none()), "{}", finished.stderr);
        assert_has(finished.stderr, fix.unwrap_or_default());
    }
}
