//! One blocking POST at a time, on a connection that is kept open.

use std::io::{self, BufReader, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderMap, Uri};
use rustls::ClientConfig;

use super::answer::{Answer, Head, status_line};
use super::socket::{self, Socket, is_timeout};
use crate::tls::{self, Check, TlsError, Verifier};

/// Posts to one URL. It follows no redirect.
pub struct Client {
    url: Uri,
    proxy: Option<Uri>,
    tls: Option<Arc<ClientConfig>>,
    proxy_tls: Option<Arc<ClientConfig>>,
    idle: Option<BufReader<Socket>>,
}

impl Client {
    /// `tls` is for an `https` URL, and `ca_file` for a proxy that is reached by TLS itself.
    pub fn new(
        url: Uri,
        tls: Option<Arc<ClientConfig>>,
        proxy: Option<Uri>,
        ca_file: Option<&Path>,
    ) -> Result<Self, TlsError> {
        let mut proxy_tls = None;
        if proxy.as_ref().is_some_and(socket::is_https) {
            proxy_tls = Some(Arc::new(tls::client(Verifier::new(ca_file, Check::Identity)?, None)?));
        }
        Ok(Self { url, proxy, tls, proxy_tls, idle: None })
    }

    /// Posts `body`. If a connection that was kept open turns out to be closed, it posts again on a new one.
    pub fn post(&mut self, headers: &HeaderMap, body: &[u8], timeout: Duration) -> io::Result<Answer> {
        let deadline = Instant::now() + timeout;
        let mut request = self.request_head(headers, body.len());
        request.extend_from_slice(body);
        if let Some(mut connection) = self.idle.take() {
            connection.get_mut().set_deadline(deadline);
            match self.exchange(connection, &request) {
                // The server has closed the idle connection, and may have left a 408 behind.
                Err(error) if !is_timeout(&error) => {}
                Ok(answer) if answer.status == 408 => {}
                outcome => return outcome,
            }
        }
        let connection = self.connect(deadline)?;
        self.exchange(BufReader::new(connection), &request)
    }

    /// Connects as far as TLS, and sends no request.
    pub fn probe(&self, timeout: Duration) -> io::Result<()> {
        self.connect(Instant::now() + timeout).map(drop)
    }

    /// Closes the connection, so that the next request goes exactly once.
    pub fn disconnect(&mut self) {
        self.idle = None;
    }

    fn connect(&self, deadline: Instant) -> io::Result<Socket> {
        let url = &self.url;
        let connection = match &self.proxy {
            Some(proxy) => self.connect_to_proxy(proxy, deadline).map_err(|error| {
                io::Error::other(format!("through the proxy {}: {error}", socket::host_and_port(proxy)))
            })?,
            None => Socket::connect(url, deadline)?,
        };
        match &self.tls {
            Some(tls) => connection.secure(url, tls),
            None => Ok(connection),
        }
    }

    /// A proxy passes plain requests on as they are, and opens a tunnel for TLS.
    fn connect_to_proxy(&self, proxy: &Uri, deadline: Instant) -> io::Result<Socket> {
        let mut connection = Socket::connect(proxy, deadline)?;
        if let Some(tls) = &self.proxy_tls {
            connection = connection.secure(proxy, tls)?;
        }
        if self.tls.is_none() {
            return Ok(connection);
        }
        let url = &self.url;
        let to = format!("{}:{}", url.host().unwrap_or_default(), socket::port(url));
        connection
            .write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{}\r\n", proxy_login(proxy)).as_bytes())?;
        connection.flush()?;
        let mut reader = BufReader::new(connection);
        match Head::read(&mut reader)?.status {
            200..300 => Ok(reader.into_inner()),
            407 => Err(io::Error::other(format!(
                "{}; give the user and the password in the proxy's URL",
                status_line(407)
            ))),
            status => Err(io::Error::other(status_line(status))),
        }
    }

    fn exchange(&mut self, mut connection: BufReader<Socket>, request: &[u8]) -> io::Result<Answer> {
        let written = connection.get_mut().write_all(request).and_then(|()| connection.get_mut().flush());
        // A server may refuse a request, and close, before it has read all of it.
        let head = match (Head::read(&mut connection), written) {
            (Ok(head), Ok(())) => head,
            (Ok(head), Err(_)) if head.status >= 300 => head,
            (Err(error), Ok(())) | (_, Err(error)) => return Err(error),
        };
        // The status has settled what became of the request, even if the rest of the answer is cut off.
        let mut body = Vec::new();
        let is_whole = head.read_body(&mut connection, &mut body).is_ok();
        if is_whole && head.keeps_alive() && head.status < 300 {
            self.idle = Some(connection);
        }
        let is_gzipped = head.has("content-encoding", "gzip");
        Ok(Answer { status: head.status, retry_after: head.retry_after(), is_gzipped, body })
    }

    fn request_head(&self, headers: &HeaderMap, length: usize) -> Vec<u8> {
        let host = socket::host_and_port(&self.url);
        let path = self.url.path();
        let query = self.url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut head = match &self.proxy {
            Some(proxy) if self.tls.is_none() => {
                format!("POST http://{host}{path}{query} HTTP/1.1\r\n{}", proxy_login(proxy))
            }
            _ => format!("POST {path}{query} HTTP/1.1\r\n"),
        };
        if !headers.contains_key(http::header::HOST) {
            head.push_str(&format!("Host: {host}\r\n"));
        }
        head.push_str(&format!("Content-Length: {length}\r\n"));
        let mut head = head.into_bytes();
        for (name, value) in headers {
            head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        head.extend(b"\r\n");
        head
    }
}

/// The header line that logs in to `proxy`, or nothing.
fn proxy_login(proxy: &Uri) -> String {
    socket::basic_login(proxy).map(|login| format!("Proxy-Authorization: {login}\r\n")).unwrap_or_default()
}
