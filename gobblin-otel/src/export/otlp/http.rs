//! OTLP over HTTP/1.1, by reqwest.

use std::io::Read;
use std::time::Duration;

use flate2::read::GzDecoder;
use gobblin_net::http::{Client, MAX_RESPONSE_BYTES};
use gobblin_net::tls::TlsError;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use prost::bytes::Bytes;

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
        let client = Client::new(target.link())?;
        Ok(Self { client, headers, timeout: target.timeout })
    }

    /// Posts `body`, and returns the body of a successful response.
    pub fn send(&mut self, body: Bytes) -> Result<Vec<u8>, Failure> {
        let mut response =
            self.client.post(self.headers.clone(), body, self.timeout).map_err(|error| Failure::of_network(&error))?;
        if response.is_gzipped {
            let packed = std::mem::take(&mut response.body);
            // The status has settled what became of the request, even if the body is damaged.
            let _ = GzDecoder::new(&packed[..]).take(MAX_RESPONSE_BYTES as u64).read_to_end(&mut response.body);
        }
        match response.status {
            200..300 => Ok(response.body),
            status => Err(Failure::of_status(status, response.retry_after, &response.body)),
        }
    }
}
