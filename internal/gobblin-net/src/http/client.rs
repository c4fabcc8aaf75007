//! One blocking POST at a time, on a connection that is kept open.

use std::path::Path;
use std::time::{Duration, Instant};

use http::{HeaderMap, Uri};
use reqwest::{Body, ClientBuilder, Proxy, RequestBuilder, redirect};
use tower::BoxError;
use tower::util::MapResultLayer;

use super::error::{HttpError, causes};
use super::response::{MAX_RESPONSE_BYTES, Response};
use super::runtime::{Runtime, untraced};
use super::url;
use crate::tls::{self, Check, TlsError, Verifier};

/// HTTP sets no limit, and gateways add many.
const MAX_HEADERS: usize = 1024;
const DEFAULT_BODY_TIMEOUT: Duration = Duration::from_secs(1);

/// The way to a server.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub url: &'a Uri,
    pub proxy: Option<&'a Uri>,
    /// The authorities to trust in place of the system's, for the server and for a proxy.
    pub ca_file: Option<&'a Path>,
    /// The files of the client's certificate and key.
    pub identity: Option<(&'a Path, &'a Path)>,
}

/// Posts to one URL. It follows no redirect, and sends no login that is in the URL.
pub struct Client {
    url: String,
    /// The host and port of the proxy.
    proxy: Option<String>,
    client: reqwest::Client,
    runtime: Runtime,
    /// How long a body is waited for once the status has come. The status alone settles what became of a request,
    /// and a process that exited while it waited for more would have the next one send the request again.
    pub body_timeout: Duration,
    /// The rest of a longer body is not read.
    pub max_response_bytes: usize,
}

impl Client {
    pub fn new(link: Link<'_>) -> Result<Self, TlsError> {
        Self::with(link, reqwest::Client::builder())
    }

    /// Connects as far as TLS, and sends no request.
    pub fn probe(link: Link<'_>, timeout: Duration) -> Result<Result<(), HttpError>, TlsError> {
        let mut probe = Self::with(link, reqwest::Client::builder().connector_layer(MapResultLayer::new(hang_up)))?;
        let request = probe.client.head(&probe.url);
        Ok(probe.runtime.block_on(timeout, async {
            match request.send().await {
                Err(error) if !causes(&error).any(|cause| cause.is::<Connected>()) => {
                    Err(classify(error, probe.proxy.as_deref()))
                }
                _ => Ok(()),
            }
        }))
    }

    fn with(link: Link<'_>, builder: ClientBuilder) -> Result<Self, TlsError> {
        let verifier = if url::is_https(link.url) || link.proxy.is_some_and(url::is_https) {
            Verifier::new(link.ca_file, Check::Identity)?
        } else {
            // Reading the system's authorities takes time.
            Verifier::trusting_nobody()
        };
        let mut tls = tls::client(verifier, link.identity.filter(|_| url::is_https(link.url)))?;
        tls.alpn_protocols = vec![b"http/1.1".to_vec()];
        // The program may have turned on any of reqwest's features, so no default is relied on.
        let mut builder = builder
            .tls_backend_preconfigured(tls)
            .redirect(redirect::Policy::none())
            .no_proxy()
            .no_hickory_dns()
            .pool_idle_timeout(None)
            .http1_only()
            .http1_max_headers(MAX_HEADERS)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true);
        let unusable = |error: reqwest::Error| TlsError::Client(error.without_url().into());
        if let Some(proxy) = link.proxy {
            builder = builder.proxy(Proxy::all(proxy.to_string()).map_err(unusable)?);
        }
        Ok(Self {
            url: url::without_login(link.url),
            proxy: link.proxy.map(|proxy| url::host_and_port(proxy).to_owned()),
            client: untraced(|| builder.build()).map_err(unusable)?,
            runtime: Runtime::default(),
            body_timeout: DEFAULT_BODY_TIMEOUT,
            max_response_bytes: MAX_RESPONSE_BYTES,
        })
    }

    pub fn post(
        &mut self,
        headers: HeaderMap,
        body: impl Into<Body>,
        timeout: Duration,
    ) -> Result<Response, HttpError> {
        self.send(self.client.post(&self.url).headers(headers).body(body), timeout)
    }

    /// As [`Self::post`], to `path` beneath the URL, which must have no query.
    pub fn post_beneath(
        &mut self,
        path: &str,
        headers: HeaderMap,
        body: impl Into<Body>,
        timeout: Duration,
    ) -> Result<Response, HttpError> {
        let url = format!("{}{path}", self.url.trim_end_matches('/'));
        self.send(self.client.post(url).headers(headers).body(body), timeout)
    }

    fn send(&mut self, request: RequestBuilder, timeout: Duration) -> Result<Response, HttpError> {
        let began = Instant::now();
        let proxy = self.proxy.as_deref();
        let sent =
            self.runtime.block_on(timeout, async { request.send().await.map_err(|error| classify(error, proxy)) });
        let mut incoming = sent.inspect_err(|_| self.disconnect())?;

        let mut response = Response::new(incoming.status().as_u16(), incoming.headers());
        let (body, max_bytes) = (&mut response.body, self.max_response_bytes);
        let time_left = self.body_timeout.min(timeout.saturating_sub(began.elapsed()));
        let is_whole = self.runtime.block_on(time_left, async move {
            while body.len() < max_bytes {
                match incoming.chunk().await {
                    Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                    end => return Ok(end.is_ok()),
                }
            }
            Ok(false)
        });
        if !matches!(is_whole, Ok(true)) || response.status >= 300 {
            self.disconnect();
        }
        Ok(response)
    }

    /// Closes the connection.
    pub fn disconnect(&mut self) {
        self.runtime = Runtime::default();
    }
}

fn classify(error: reqwest::Error, proxy: Option<&str>) -> HttpError {
    let error = error.without_url();
    match (HttpError::of(&error, error.is_connect() || error.is_builder()), proxy) {
        (HttpError::Unreachable(cause), Some(proxy)) => {
            let wants_login = cause.contains("authorization required");
            let fix = if wants_login { "; give the user and the password in the proxy's URL" } else { "" };
            HttpError::Unreachable(format!("through the proxy {proxy}: {cause}{fix}"))
        }
        (error, _) => error,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("connected")]
struct Connected;

/// Turns a connection into an error, before a request can go out on it.
fn hang_up<C>(connection: Result<C, BoxError>) -> Result<C, BoxError> {
    connection.and(Err(Connected.into()))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    fn link(url: &Uri) -> Link<'_> {
        Link { url, proxy: None, ca_file: None, identity: None }
    }

    fn listen() -> (TcpListener, Uri) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/t0p-s3cret", listener.local_addr().unwrap());
        (listener, url.parse().unwrap())
    }

    /// Posts to a server that writes `response`, and then waits for the client to leave.
    fn answered_with(response: Vec<u8>) -> Result<Response, HttpError> {
        let (listener, url) = listen();
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept()?;
            stream.read_exact(&mut [0])?;
            stream.write_all(&response)?;
            stream.read_to_end(&mut Vec::new())
        });
        Client::new(link(&url)).unwrap().post(HeaderMap::new(), "hello", TIMEOUT)
    }

    #[test]
    fn a_success_is_one_in_any_form() {
        let many = format!("HTTP/1.1 200 OK\r\n{}Content-Length: 0\r\n\r\n", "Via: a\r\n".repeat(500));
        let long = format!("HTTP/1.1 200 OK\r\nA: {}\r\nContent-Length: 0\r\n\r\n", "a".repeat(100_000));
        for response in [
            many.as_bytes(),
            long.as_bytes(),
            b"HTTP/1.1 200\r\nContent-Length: 0\r\n\r\n",
            b"HTTP/1.1 200 \xc7a va\nContent-Length: 0\n\n",
            b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n",
            b"HTTP/1.1 200 OK\r\nFolded: a\r\n b\r\nSpaced : c\r\nContent-Length: 0, 0\r\n\r\n",
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\nA: b\r\n\r\n",
            b"HTTP/1.0 200 OK\r\n\r\nwith no end",
        ] {
            let status = answered_with(response.into()).map(|response| response.status);
            assert!(matches!(status, Ok(200)), "{status:?} for {}", response[..response.len().min(90)].escape_ascii());
        }
    }

    #[test]
    fn a_body_is_bounded_and_another_protocol_is_named() {
        let endless = [&b"HTTP/1.1 200 OK\r\n\r\n"[..], &vec![b'a'; 4 * MAX_RESPONSE_BYTES]].concat();
        assert!(answered_with(endless).unwrap().body.len() < 2 * MAX_RESPONSE_BYTES);
        assert!(matches!(answered_with(b"\0\0\x06\x04\0\0\0\0\0".into()), Err(HttpError::NotHttp)));
    }

    #[test]
    fn an_early_refusal_is_heard_unless_it_cuts_off_the_body() {
        let (listener, url) = listen();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                stream.read_exact(&mut [0]).unwrap();
                stream.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").unwrap();
            }
        });
        let mut client = Client::new(link(&url)).unwrap();
        for _ in 0..10 {
            assert_eq!(client.post(HeaderMap::new(), vec![0; 8 << 10], TIMEOUT).unwrap().status, 413);
            let large = client.post(HeaderMap::new(), vec![0; 8 << 20], TIMEOUT).map(|response| response.status);
            assert!(matches!(large, Ok(413) | Err(HttpError::Broken(_))), "{large:?}");
        }
    }

    #[test]
    fn a_connection_that_the_server_has_closed_is_not_used_again() {
        let (listener, url) = listen();
        let (closed, has_closed) = std::sync::mpsc::channel();
        let (close, may_close) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
                stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
                may_close.recv().unwrap();
                drop(stream);
                closed.send(()).unwrap();
            }
        });
        let mut client = Client::new(link(&url)).unwrap();
        for _ in 0..5 {
            assert_eq!(client.post(HeaderMap::new(), "", TIMEOUT).unwrap().status, 204);
            close.send(()).unwrap();
            has_closed.recv().unwrap();
        }
    }

    #[test]
    fn a_probe_sends_nothing_and_no_error_has_the_url() {
        let (listener, url) = listen();
        Client::probe(link(&url), TIMEOUT).unwrap().unwrap();
        assert_eq!(listener.accept().unwrap().0.read(&mut [0]).unwrap(), 0);
        drop(listener);
        let error = Client::probe(link(&url), TIMEOUT).unwrap().unwrap_err();
        assert!(matches!(&error, HttpError::Unreachable(cause) if !cause.contains("s3cret")), "{error}");
    }
}
