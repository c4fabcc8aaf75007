//! The ways in which a request fails, and what a collector's answers say.

use std::time::Duration;

use gobblin_core::support::text;
use gobblin_net::http::{HttpError, status_line};
use prost::Message;
use serde_json::Value;

/// The most that is shown of a collector's own words.
const MAX_REASON_BYTES: usize = 400;

/// Why a request was not taken.
#[derive(Debug)]
pub(super) struct Failure {
    pub kind: FailureKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// No connection can be made: nothing listens, or there is no such host or no way to it.
    Unreachable,
    /// The collector is busy or silent. It may have said when to come back.
    Unavailable { retry_after: Option<Duration> },
    /// The connection ended before a response was read.
    Broken,
    /// TLS failed, which lasts until someone changes a certificate or a variable.
    Handshake,
    /// A smaller request may be taken.
    TooLarge,
    /// The collector will never take this request.
    Refused,
}

impl Failure {
    pub fn new(kind: FailureKind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into() }
    }

    pub fn of_network(error: &HttpError) -> Self {
        let unavailable = FailureKind::Unavailable { retry_after: None };
        let cause = match error {
            HttpError::Tls(cause) => cause,
            HttpError::Unreachable(cause) => return Self::new(FailureKind::Unreachable, cause),
            HttpError::NotHttp => return Self::new(unavailable, format!("{error}, and OTEL_EXPORTER_OTLP_PROTOCOL")),
            HttpError::Broken(cause) => return Self::new(FailureKind::Broken, cause),
            HttpError::Timeout(_) => return Self::new(unavailable, error.to_string()),
        };
        let fix = match cause {
            rustls::Error::InvalidCertificate(_) => {
                "; name the host as its certificate does, and a private authority in OTEL_EXPORTER_OTLP_CERTIFICATE"
            }
            rustls::Error::InvalidMessage(_) => "; if the collector has no TLS, start its endpoint with http://",
            rustls::Error::AlertReceived(_) => {
                "; it may want OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY"
            }
            _ => "",
        };
        Self::new(FailureKind::Handshake, format!("{cause}{fix}"))
    }

    /// An answer with an HTTP status that is no success, classed as the OTLP specification has it.
    pub fn of_status(status: u16, retry_after: Option<Duration>, body: &[u8]) -> Self {
        let kind = match status {
            429 | 502 | 503 | 504 => FailureKind::Unavailable { retry_after },
            413 => FailureKind::TooLarge,
            _ => FailureKind::Refused,
        };
        let fix = match status {
            300..=399 => "; redirects are not followed, so give the final URL as the endpoint",
            401 | 403 => "; check OTEL_EXPORTER_OTLP_HEADERS",
            404 | 405 => "; check the endpoint's path",
            407 => "; give the user and the password in the proxy's URL",
            415 => "; check OTEL_EXPORTER_OTLP_PROTOCOL and OTEL_EXPORTER_OTLP_COMPRESSION",
            _ => "",
        };
        Self::new(kind, format!("{}{fix}", with_words(&status_line(status), &words_of_error(body))))
    }
}

/// `headline`, followed by what the collector said, if anything, on one short line.
pub(super) fn with_words(headline: &str, words: &str) -> String {
    let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
    if words.is_empty() {
        return headline.to_owned();
    }
    format!("{headline}: {}", text::clip(&words, MAX_REASON_BYTES))
}

/// `google.rpc.Status`, which is the body of an error.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

/// A collector answers with a `Status`, and a gateway before it with any text.
fn words_of_error(body: &[u8]) -> String {
    if let Ok(json) = serde_json::from_slice::<Value>(body)
        && let Some(message) = json["message"].as_str()
    {
        return message.to_owned();
    }
    match Status::decode(body) {
        Ok(status) if !status.message.is_empty() => status.message,
        _ => str::from_utf8(body).unwrap_or_default().to_owned(),
    }
}

/// The answer to an export. It has the same numbers for its fields in every signal.
#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

/// What a collector says of a request that it has taken. A message with nothing rejected is a warning.
#[derive(Message, PartialEq)]
pub(super) struct PartialSuccess {
    #[prost(int64, tag = "1")]
    pub rejected: i64,
    #[prost(string, tag = "2")]
    pub message: String,
}

impl PartialSuccess {
    /// Reads JSON or protobuf. Any other body, such as a gateway's `OK`, rejects nothing.
    pub fn read(body: &[u8]) -> Self {
        let Ok(json) = serde_json::from_slice::<Value>(body) else {
            return Response::decode(body).ok().and_then(|response| response.partial_success).unwrap_or_default();
        };
        let partial = field(&json, &["partialSuccess", "partial_success"]);
        let count = field(
            partial,
            &[
                "rejectedSpans",
                "rejected_spans",
                "rejectedDataPoints",
                "rejected_data_points",
                "rejectedLogRecords",
                "rejected_log_records",
            ],
        );
        // OTLP writes a 64-bit number as a string, but a reader must take either.
        let rejected = match count {
            Value::String(digits) => digits.parse().ok(),
            other => other.as_i64(),
        };
        let message = field(partial, &["errorMessage", "error_message"]).as_str();
        Self { rejected: rejected.unwrap_or(0), message: message.unwrap_or_default().to_owned() }
    }
}

fn field<'a>(object: &'a Value, spellings: &[&str]) -> &'a Value {
    spellings.iter().find_map(|name| object.get(name)).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partial_success_is_read_in_every_spelling() {
        let expected = PartialSuccess { rejected: 2, message: "old".into() };
        let protobuf = Response { partial_success: Some(PartialSuccess { rejected: 2, message: "old".into() }) };
        for body in [
            &protobuf.encode_to_vec()[..],
            br#"{"partialSuccess": {"rejectedSpans": "2", "errorMessage": "old"}}"#,
            br#"{"partial_success": {"rejected_data_points": 2, "error_message": "old"}}"#,
        ] {
            assert_eq!(PartialSuccess::read(body), expected);
        }
        for body in [&b""[..], b"{}", b"OK", br#"{"partialSuccess": {}}"#] {
            assert_eq!(PartialSuccess::read(body), PartialSuccess::default());
        }
    }

    #[test]
    fn the_servers_reason_is_found_in_protobuf_json_and_text() {
        let protobuf = Status { message: "no quota".into() }.encode_to_vec();
        for body in [&protobuf[..], br#"{"code": 8, "message": "no quota"}"#, b" no\r\nquota\n"] {
            assert_eq!(Failure::of_status(400, None, body).reason, "HTTP 400 Bad Request: no quota");
        }
    }
}
