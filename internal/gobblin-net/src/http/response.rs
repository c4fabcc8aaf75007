//! What a server has answered.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, header};

/// The most that is read of a response's body, as OTLP advises.
pub const MAX_RESPONSE_BYTES: usize = 4 << 20;

pub struct Response {
    pub status: u16,
    /// The wait that `Retry-After` asks for.
    pub retry_after: Option<Duration>,
    pub is_gzipped: bool,
    /// Where a redirect points.
    pub location: Option<String>,
    /// As much of the body as came.
    pub body: Vec<u8>,
}

impl Response {
    /// A response whose body is yet to be read.
    pub(super) fn new(status: u16, headers: &HeaderMap) -> Self {
        let encoding = headers.get(header::CONTENT_ENCODING);
        let is_gzipped = encoding.is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"gzip"));
        let location = headers.get(header::LOCATION).and_then(|place| place.to_str().ok()).map(String::from);
        Self { status, retry_after: retry_after(headers), is_gzipped, location, body: Vec::new() }
    }
}

/// `Retry-After` is a number of seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let value = text(header::RETRY_AFTER)?;
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    // The date is by the server's clock, which may not be ours.
    let servers_now = text(header::DATE).and_then(|date| httpdate::parse_http_date(date).ok());
    httpdate::parse_http_date(value).ok()?.duration_since(servers_now.unwrap_or_else(SystemTime::now)).ok()
}

/// A status with its name, such as `HTTP 404 Not Found`.
pub fn status_line(status: u16) -> String {
    match http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()) {
        Some(name) => format!("HTTP {status} {name}"),
        None => format!("HTTP {status}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_in_retry_after_is_read_by_the_servers_clock() {
        let mut headers = HeaderMap::new();
        headers.insert(header::DATE, "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap());
        headers.insert(header::RETRY_AFTER, "Sun, 06 Nov 1994 08:50:07 GMT".parse().unwrap());
        assert_eq!(retry_after(&headers), Some(Duration::from_secs(30)));
    }
}
