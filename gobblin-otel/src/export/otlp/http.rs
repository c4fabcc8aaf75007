//! OTLP over HTTP/1.1.

use std::io::Read;
use std::time::Duration;

use flate2::read::GzDecoder;
use gobblin_net::http::{Client, MAX_ANSWER_BYTES};
use gobblin_net::tls::TlsError;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};

use super::failure::Failure;
use super::target::{Protocol, Target};

pub(super) struct HttpTransport {
    client: Client,
    headers: HeaderMap,
    timeout: Duration,
}

impl HttpTransport {
    pub fn new(target: &Target) -> Result<Self, TlsError> {
        let mut headers = target.headers.clone();
        let format = if target.protocol == Protocol::HttpJson { "application/json" } else { "application/x-protobuf" };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(format));
        if target.gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let tls = target.tls(b"http/1.1")?;
        let client = Client::new(target.url.clone(), tls, target.proxy.clone(), target.ca_file.as_deref())?;
        Ok(Self { client, headers, timeout: target.timeout })
    }

    /// Posts `body`, and returns the body of a successful answer.
    pub fn send(&mut self, body: &[u8]) -> Result<Vec<u8>, Failure> {
        let mut answer = self
            .client
            .post(&self.headers, body, self.timeout)
            .map_err(|error| Failure::of_io(&error, self.timeout))?;
        if answer.is_gzipped {
            let packed = std::mem::take(&mut answer.body);
            // The status has settled what became of the request, even if the body is damaged.
            let _ = GzDecoder::new(&packed[..]).take(MAX_ANSWER_BYTES as u64).read_to_end(&mut answer.body);
        }
        match answer.status {
            200..300 => Ok(answer.body),
            status => Err(Failure::of_status(status, answer.retry_after, &answer.body)),
        }
    }
}
