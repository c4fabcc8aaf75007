//! OTLP over HTTP/1.1: one blocking POST at a time, on a connection that is kept open.
//!
//! No client library is used. reqwest is a third of the default build. ureq takes a certificate
//! verifier only through its unstable API, and asks a proxy for a tunnel even to a plain endpoint,
//! which most proxies refuse.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use flate2::read::GzDecoder;
use gobblin_core::support::tls::{self, Check, TlsError, Verifier};
use http::Uri;
use rustls::ClientConfig;

use super::failure::{Failure, MOST_ANSWER_BYTES, is_timeout};
use super::socket::{self, Socket};
use super::target::{Protocol, Target};

const MOST_HEAD_BYTES: u64 = 64 << 10;
const MOST_HEADERS: usize = 128;

pub(super) struct HttpTransport {
    target: Arc<Target>,
    tls: Option<Arc<ClientConfig>>,
    proxy_tls: Option<Arc<ClientConfig>>,
    idle: Option<BufReader<Socket>>,
}

impl HttpTransport {
    pub fn new(target: Arc<Target>) -> Result<Self, TlsError> {
        let mut proxy_tls = None;
        if target.proxy.as_ref().is_some_and(socket::is_https) {
            let verifier = Verifier::new(target.ca_file.as_deref(), Check::Identity)?;
            proxy_tls = Some(Arc::new(tls::client(verifier, None)?));
        }
        Ok(Self { tls: target.tls(b"http/1.1")?, proxy_tls, target, idle: None })
    }

    /// Posts `body`, and returns the body of a successful answer.
    pub fn send(&mut self, body: &[u8]) -> Result<Vec<u8>, Failure> {
        let (head, answer) = self.post(body).map_err(|error| Failure::of_io(&error, self.target.timeout))?;
        match head.status {
            200..300 => Ok(answer),
            status => Err(Failure::of_status(status, head.retry_after(), &answer)),
        }
    }

    fn post(&mut self, body: &[u8]) -> io::Result<(Head, Vec<u8>)> {
        let deadline = Instant::now() + self.target.timeout;
        if let Some(mut connection) = self.idle.take() {
            connection.get_mut().set_deadline(deadline);
            match self.exchange(connection, body) {
                // The server has closed the idle connection, and may have left a 408 behind.
                Err(error) if !is_timeout(&error) => {}
                Ok((head, _)) if head.status == 408 => {}
                outcome => return outcome,
            }
        }
        let connection = self.connect(deadline)?;
        self.exchange(BufReader::new(connection), body)
    }

    fn connect(&self, deadline: Instant) -> io::Result<Socket> {
        let url = &self.target.url;
        let connection = match &self.target.proxy {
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
        let url = &self.target.url;
        let to = format!("{}:{}", url.host().unwrap_or_default(), socket::port(url));
        connection
            .write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{}\r\n", proxy_login(proxy)).as_bytes())?;
        connection.flush()?;
        let mut reader = BufReader::new(connection);
        match Head::read(&mut reader)?.status {
            200..300 => Ok(reader.into_inner()),
            status => Err(io::Error::other(Failure::of_status(status, None, &[]).reason)),
        }
    }

    fn exchange(&mut self, mut connection: BufReader<Socket>, body: &[u8]) -> io::Result<(Head, Vec<u8>)> {
        let mut request = self.request_head(body.len());
        request.extend_from_slice(body);
        let written = connection.get_mut().write_all(&request).and_then(|()| connection.get_mut().flush());
        // A server may refuse a request, and close, before it has read all of it.
        let head = match (Head::read(&mut connection), written) {
            (Ok(head), Ok(())) => head,
            (Ok(head), Err(_)) if head.status >= 300 => head,
            (Err(error), Ok(())) | (_, Err(error)) => return Err(error),
        };
        // The status has settled what became of the request, even if the rest of the answer is cut off.
        let mut answer = Vec::new();
        let is_whole = head.read_body(&mut connection, &mut answer).is_ok();
        if is_whole && head.keeps_alive() && head.status < 300 {
            self.idle = Some(connection);
        }
        if head.has("content-encoding", "gzip") {
            let packed = std::mem::take(&mut answer);
            let _ = GzDecoder::new(&packed[..]).take(MOST_ANSWER_BYTES as u64).read_to_end(&mut answer);
        }
        Ok((head, answer))
    }

    fn request_head(&self, length: usize) -> Vec<u8> {
        let target = &self.target;
        let host = socket::host_and_port(&target.url);
        let path = target.url.path();
        let query = target.url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut head = match &target.proxy {
            Some(proxy) if self.tls.is_none() => {
                format!("POST http://{host}{path}{query} HTTP/1.1\r\n{}", proxy_login(proxy))
            }
            _ => format!("POST {path}{query} HTTP/1.1\r\n"),
        };
        if !target.headers.contains_key(http::header::HOST) {
            head.push_str(&format!("Host: {host}\r\n"));
        }
        let format = if target.protocol == Protocol::HttpJson { "json" } else { "x-protobuf" };
        head.push_str(&format!("Content-Type: application/{format}\r\nContent-Length: {length}\r\n"));
        if target.gzip {
            head.push_str("Content-Encoding: gzip\r\n");
        }
        let mut head = head.into_bytes();
        for (name, value) in &target.headers {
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

fn malformed() -> io::Error {
    io::Error::other(
        "its answer is not HTTP/1.1; check the endpoint's scheme and port, and OTEL_EXPORTER_OTLP_PROTOCOL",
    )
}

/// The status and headers of an answer.
struct Head {
    status: u16,
    is_version_1_0: bool,
    headers: Vec<(String, String)>,
}

impl Head {
    /// Reads the final answer's head, past any that only report progress.
    fn read(connection: &mut impl BufRead) -> io::Result<Self> {
        let mut input = connection.take(MOST_HEAD_BYTES);
        let mut bytes = Vec::new();
        loop {
            if input.read_until(b'\n', &mut bytes)? == 0 {
                return Err(io::Error::other("it closed the connection without an answer"));
            }
            let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
            let mut parsed = httparse::Response::new(&mut headers);
            if parsed.parse(&bytes).map_err(|_| malformed())?.is_partial() {
                continue;
            }
            let status = parsed.code.ok_or_else(malformed)?;
            if status < 200 {
                bytes.clear();
                continue;
            }
            let owned = |header: &httparse::Header<'_>| {
                (header.name.to_ascii_lowercase(), String::from_utf8_lossy(header.value).trim().to_owned())
            };
            let headers = parsed.headers.iter().map(owned).collect();
            return Ok(Self { status, is_version_1_0: parsed.version == Some(0), headers });
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    /// Whether the header `name` lists `word`.
    fn has(&self, name: &str, word: &str) -> bool {
        self.get(name).is_some_and(|list| list.split(',').any(|item| item.trim().eq_ignore_ascii_case(word)))
    }

    fn keeps_alive(&self) -> bool {
        let has_end =
            self.status == 204 || self.has("transfer-encoding", "chunked") || self.get("content-length").is_some();
        has_end && !self.is_version_1_0 && !self.has("connection", "close")
    }

    /// `Retry-After` is a number of seconds or a date.
    fn retry_after(&self) -> Option<Duration> {
        let value = self.get("retry-after")?;
        if let Ok(seconds) = value.parse() {
            return Some(Duration::from_secs(seconds));
        }
        // The date is by the server's clock, which may not be ours.
        let servers_now = self.get("date").and_then(|date| httpdate::parse_http_date(date).ok());
        httpdate::parse_http_date(value).ok()?.duration_since(servers_now.unwrap_or_else(SystemTime::now)).ok()
    }

    /// Reads the body in the way that RFC 9112, section 6.3, frames it. Fails if there is more than `body` got.
    fn read_body(&self, connection: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<()> {
        let mut input = connection.take(MOST_ANSWER_BYTES as u64);
        if matches!(self.status, 204 | 304) {
            Ok(())
        } else if self.has("transfer-encoding", "chunked") {
            read_chunks(&mut input, body)
        } else if let Some(length) = self.get("content-length") {
            read_exactly(&mut input, length.parse().map_err(|_| malformed())?, body)
        } else {
            input.read_to_end(body)?;
            Ok(())
        }
    }
}

fn read_exactly(input: &mut impl Read, length: u64, body: &mut Vec<u8>) -> io::Result<()> {
    let read = input.take(length).read_to_end(body)?;
    if read as u64 == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn read_line(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.read_until(b'\n', &mut line)?;
    if line.ends_with(b"\n") { Ok(line) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn read_chunks(input: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<()> {
    loop {
        match httparse::parse_chunk_size(&read_line(input)?) {
            Ok(httparse::Status::Complete((_, 0))) => break,
            Ok(httparse::Status::Complete((_, length))) => read_exactly(input, length, body)?,
            _ => return Err(malformed()),
        }
        read_line(input)?;
    }
    // Trailers follow the last chunk, up to an empty line.
    while !read_line(input)?.trim_ascii().is_empty() {}
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_read_to_its_end_and_no_further() {
        for (answer, keeps_alive) in [
            ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhelloNEXT", true),
            ("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhelloNEXT", true),
            (
                "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nhe\r\n3\r\nllo\r\n0\r\nA: b\r\n\r\nNEXT",
                true,
            ),
            ("HTTP/1.1 200 OK\r\nConnection: Close\r\nContent-Length: 5\r\n\r\nhelloNEXT", false),
            ("HTTP/1.0 200 OK\r\n\r\nhello", false),
        ] {
            let mut input = answer.as_bytes();
            let mut body = Vec::new();
            let head = Head::read(&mut input).unwrap();
            head.read_body(&mut input, &mut body).unwrap();
            assert_eq!((head.status, &body[..], head.keeps_alive()), (200, &b"hello"[..], keeps_alive), "{answer}");
            assert_eq!(input == b"NEXT", answer.ends_with("NEXT"));
        }
    }

    #[test]
    fn an_answer_that_is_cut_off_or_not_http_is_an_error() {
        assert!(Head::read(&mut &b"HTTP/1.1 200 OK\r\nContent-"[..]).is_err());
        assert!(Head::read(&mut &b"\0\0\x06\x04\0\0\0\0\0"[..]).is_err());
        let mut input = &b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\nhello"[..];
        assert!(Head::read(&mut input).unwrap().read_body(&mut input, &mut Vec::new()).is_err());
    }

    #[test]
    fn a_date_in_retry_after_is_read_by_the_servers_clock() {
        let answer = "HTTP/1.1 503 \r\nDate: Sun, 06 Nov 1994 08:49:37 GMT\r\nRetry-After: Sun, 06 Nov 1994 08:50:07 GMT\r\n\r\n";
        assert_eq!(Head::read(&mut answer.as_bytes()).unwrap().retry_after(), Some(Duration::from_secs(30)));
    }
}
