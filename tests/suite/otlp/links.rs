//! The way to a collector: proxies, authorities and old certificates.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::{PROTOCOL, TRANSPORTS};
use crate::support::collector::{Behaviour, Collector};
use crate::support::pipeline::Sandbox;
use crate::support::pki::{BEHIND_PROXY, Form, Pki};
use crate::support::{assert_has, free_port};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

/// An HTTP proxy that leads only to one collector, whatever host it is asked for.
struct WebProxy {
    address: String,
    /// The head of the first request on each connection.
    heads: Arc<Mutex<Vec<String>>>,
}

impl WebProxy {
    fn to(collector: &Collector) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), heads: Arc::default() };
        let heads = proxy.heads.clone();
        let server = collector.url.split_once("//").unwrap().1.to_owned();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let mut from_client = BufReader::new(client.try_clone().unwrap());
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") && from_client.read_line(&mut head).unwrap() > 0 {}
                let mut to_server = TcpStream::connect(&server).unwrap();
                if head.starts_with("CONNECT") {
                    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").unwrap();
                } else {
                    to_server.write_all(head.as_bytes()).unwrap();
                }
                heads.lock().unwrap().push(head);
                let mut from_server = to_server.try_clone().unwrap();
                std::thread::spawn(move || std::io::copy(&mut from_server, &mut client));
                std::thread::spawn(move || {
                    let _ = std::io::copy(&mut from_client, &mut to_server);
                    to_server.shutdown(Shutdown::Both)
                });
            }
        });
        proxy
    }

    fn take_heads(&self) -> Vec<String> {
        std::mem::take(&mut self.heads.lock().unwrap())
    }
}

/// A collector that wants TLS, and a sandbox that has the client's certificate for it.
fn secure(pki: &Pki) -> (Collector, Sandbox) {
    let collector = Collector::with(Behaviour::default(), Some(pki));
    let sandbox = collector
        .sandbox()
        .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", pki.file("client.pem"))
        .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", pki.file("client.key"));
    (collector, sandbox)
}

#[test]
fn a_plain_request_is_handed_to_the_proxy_unless_it_is_for_loopback() {
    let collector = Collector::start();
    let proxy = WebProxy::to(&collector);
    let local = collector.sandbox().env("http_proxy", format!("http://me:p%40ss@{}", proxy.address));
    let url = collector.url.replace("127.0.0.1", BEHIND_PROXY);
    local.env(ENDPOINT, &url).env("HTTP_PROXY", format!("127.0.0.1:{}", free_port())).run(&[]).quiet();
    let heads = proxy.take_heads();
    assert!(!heads.is_empty());
    for head in heads {
        assert!(head.starts_with(&format!("POST {url}/v1/")), "{head}");
        assert_has(head, "proxy-authorization: Basic bWU6cEBzcw==");
    }
    local.run(&[]).quiet();
    assert_eq!((proxy.take_heads().len(), collector.telemetry().spans.len()), (0, 6));

    let socks = collector.sandbox().env(ENDPOINT, &url).env("ALL_PROXY", format!("socks5://{}", proxy.address));
    let stderr = socks.run(&[]).code(0).stderr;
    assert_has(&stderr, "ALL_PROXY is not an http:// or https:// URL");
    assert!(!stderr.contains("cannot export"), "nothing goes around a proxy: {stderr}");
}

#[test]
fn tls_goes_through_the_proxys_tunnel_and_trusts_the_systems_authorities() {
    let pki = Pki::new();
    let (collector, sandbox) = secure(&pki);
    let proxy = WebProxy::to(&collector);
    let sandbox = sandbox.env("SSL_CERT_FILE", pki.file("ca.pem")).env("HTTPS_PROXY", &proxy.address);
    sandbox.env(ENDPOINT, collector.url.replace("127.0.0.1", BEHIND_PROXY)).run(&[]).quiet();
    let heads = proxy.take_heads();
    let tunnel = format!("CONNECT {BEHIND_PROXY}:");
    assert!(!heads.is_empty() && heads.iter().all(|head| head.starts_with(&tunnel)), "{heads:?}");
    sandbox.env(PROTOCOL, "grpc").run(&[]).quiet();
    assert_eq!(collector.telemetry().spans.len(), 6);
}

#[test]
fn the_certificates_that_openssl_accepts_are_accepted_and_still_checked() {
    for form in Form::OLD {
        let pki = Pki::with(form);
        let (collector, sandbox) = secure(&pki);
        let trusting = sandbox.env("OTEL_EXPORTER_OTLP_CERTIFICATE", pki.file("ca.pem"));
        let by_another_name = trusting.env(ENDPOINT, collector.url.replace("127.0.0.1", "localhost"));
        let impostor = Pki::with(form);
        for wrong in [by_another_name, sandbox.env("OTEL_EXPORTER_OTLP_CERTIFICATE", impostor.file("ca.pem"))] {
            assert_has(wrong.run(&["sink=none"]).code(0).stderr, "invalid peer certificate");
        }
        assert!(collector.headers().is_empty(), "{form:?}");
        for protocol in TRANSPORTS {
            trusting.env(PROTOCOL, protocol).run(&[]).quiet();
        }
        assert_eq!(collector.telemetry().spans.len(), 6, "{form:?}");
    }
}

#[test]
fn a_self_signed_certificate_expires_like_any_other() {
    let pki = Pki::with(Form::Expired);
    let (_collector, sandbox) = secure(&pki);
    assert_has(sandbox.env("OTEL_EXPORTER_OTLP_CERTIFICATE", pki.file("ca.pem")).run(&[]).code(0).stderr, "Expired");
}
