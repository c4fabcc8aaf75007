//! Reads an HTTP/1.1 answer.

use std::io::{self, BufRead, Read};
use std::time::{Duration, SystemTime};

/// The most that is read of an answer's body, as OTLP advises.
pub const MAX_ANSWER_BYTES: usize = 4 << 20;
const MAX_HEAD_BYTES: u64 = 64 << 10;
const MAX_HEADERS: usize = 128;

/// What a server has answered.
pub struct Answer {
    /// The status.
    pub status: u16,
    /// The wait that `Retry-After` asks for.
    pub retry_after: Option<Duration>,
    /// Whether `body` is compressed with gzip.
    pub is_gzipped: bool,
    /// As much of the body as came.
    pub body: Vec<u8>,
}

/// The cause of the error for a server that speaks another protocol.
#[derive(Debug, thiserror::Error)]
#[error("its answer is not HTTP/1.1; check the scheme and the port of its URL")]
pub struct NotHttp;

fn malformed() -> io::Error {
    io::Error::other(NotHttp)
}

/// A status with its name, such as `HTTP 404 Not Found`.
pub fn status_line(status: u16) -> String {
    match http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()) {
        Some(name) => format!("HTTP {status} {name}"),
        None => format!("HTTP {status}"),
    }
}

/// The status and headers of an answer.
pub(super) struct Head {
    pub status: u16,
    is_version_1_0: bool,
    headers: Vec<(String, String)>,
}

impl Head {
    /// Reads the final answer's head, past any that only report progress.
    pub fn read(connection: &mut impl BufRead) -> io::Result<Self> {
        let mut input = connection.take(MAX_HEAD_BYTES);
        let mut bytes = Vec::new();
        loop {
            if input.read_until(b'\n', &mut bytes)? == 0 {
                return Err(io::Error::other("it closed the connection without an answer"));
            }
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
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
    pub fn has(&self, name: &str, word: &str) -> bool {
        self.get(name).is_some_and(|list| list.split(',').any(|item| item.trim().eq_ignore_ascii_case(word)))
    }

    pub fn keeps_alive(&self) -> bool {
        let has_end =
            self.status == 204 || self.has("transfer-encoding", "chunked") || self.get("content-length").is_some();
        has_end && !self.is_version_1_0 && !self.has("connection", "close")
    }

    /// `Retry-After` is a number of seconds or a date.
    pub fn retry_after(&self) -> Option<Duration> {
        let value = self.get("retry-after")?;
        if let Ok(seconds) = value.parse() {
            return Some(Duration::from_secs(seconds));
        }
        // The date is by the server's clock, which may not be ours.
        let servers_now = self.get("date").and_then(|date| httpdate::parse_http_date(date).ok());
        httpdate::parse_http_date(value).ok()?.duration_since(servers_now.unwrap_or_else(SystemTime::now)).ok()
    }

    /// Reads the body in the way that RFC 9112, section 6.3, frames it. Fails if there is more than `body` got.
    pub fn read_body(&self, connection: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<()> {
        let mut input = connection.take(MAX_ANSWER_BYTES as u64);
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
