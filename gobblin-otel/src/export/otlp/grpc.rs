//! OTLP over gRPC: one unary call at a time, on a runtime of its own, so that the user's does not matter.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use flate2::read::GzDecoder;
use gobblin_net::http::MAX_ANSWER_BYTES;
use gobblin_net::http::socket::{self, is_timeout};
use gobblin_net::tls::TlsError;
use h2::client::SendRequest;
use http::HeaderMap;
use percent_encoding::percent_decode;
use prost::Message;
use prost::bytes::Bytes;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Runtime;
use tracing::Dispatch;

use super::failure::{Failure, FailureKind, Status, with_words};
use super::target::{Signal, Target};

/// The status codes of gRPC, by number.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

pub(super) struct GrpcTransport {
    target: Arc<Target>,
    tls: Option<Arc<ClientConfig>>,
    idle: Option<Connection>,
}

/// An HTTP/2 connection, which makes progress only during a call.
struct Connection {
    sender: SendRequest<Bytes>,
    runtime: Option<Runtime>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A plain drop blocks, which panics inside the user's runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Drop for GrpcTransport {
    fn drop(&mut self) {
        untraced(|| self.idle = None);
    }
}

/// h2 makes spans of its own, even as it is dropped, and exporting those would make more without end.
fn untraced<T>(work: impl FnOnce() -> T) -> T {
    tracing::dispatcher::with_default(&Dispatch::none(), work)
}

struct Answer {
    status: u16,
    /// The headers and the trailers.
    metadata: HeaderMap,
    body: Vec<u8>,
}

impl GrpcTransport {
    pub fn new(target: Arc<Target>) -> Result<Self, TlsError> {
        Ok(Self { tls: target.tls(b"h2")?, target, idle: None })
    }

    /// Calls `Export` with `message`, and returns the message of a successful answer.
    pub fn send(&mut self, message: &[u8]) -> Result<Vec<u8>, Failure> {
        let Ok(length) = u32::try_from(message.len()) else {
            return Err(Failure::new(FailureKind::TooLarge, "the request is too large for gRPC"));
        };
        let frame = Bytes::from([&[u8::from(self.target.gzip)][..], &length.to_be_bytes(), message].concat());
        let answer = untraced(|| self.call(&frame));
        answer.map_err(|error| Failure::of_io(&error, self.target.timeout))?.into_message()
    }

    fn call(&mut self, frame: &Bytes) -> io::Result<Answer> {
        let deadline = Instant::now() + self.target.timeout;
        if let Some(connection) = self.idle.take() {
            match self.call_on(connection, frame, deadline) {
                // The server has closed the idle connection.
                Err(error) if !is_timeout(&error) => {}
                outcome => return outcome,
            }
        }
        let connection = self.connect(deadline)?;
        self.call_on(connection, frame, deadline)
    }

    fn connect(&self, deadline: Instant) -> io::Result<Connection> {
        let stream = socket::connect(&self.target.url, deadline)?;
        stream.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        let sender = block_until(&runtime, deadline, async {
            let stream = tokio::net::TcpStream::from_std(stream)?;
            let Some(tls) = &self.tls else { return start_http2(stream).await };
            let name = socket::server_name(&self.target.url)?;
            start_http2(tokio_rustls::TlsConnector::from(tls.clone()).connect(name, stream).await?).await
        })?;
        Ok(Connection { sender, runtime: Some(runtime) })
    }

    fn call_on(&mut self, connection: Connection, frame: &Bytes, deadline: Instant) -> io::Result<Answer> {
        let request = self.request().map_err(io::Error::other)?;
        let runtime = connection.runtime.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let call = exchange(connection.sender.clone(), request, frame.clone());
        let answer = block_until(runtime, deadline, async { call.await.map_err(into_io) })?;
        self.idle = Some(connection);
        Ok(answer)
    }

    fn request(&self) -> Result<http::Request<()>, http::Error> {
        let target = &self.target;
        let service = match target.signal {
            Signal::Traces => "trace.v1.TraceService",
            Signal::Metrics => "metrics.v1.MetricsService",
            Signal::Logs => "logs.v1.LogsService",
        };
        let origin = format!("{}://{}", target.url.scheme_str().unwrap_or("http"), socket::host_and_port(&target.url));
        // The protocol allows eight digits.
        let timeout = format!("{}m", target.timeout.as_millis().min(99_999_999));
        let mut request = http::Request::post(format!("{origin}/opentelemetry.proto.collector.{service}/Export"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .header("grpc-timeout", timeout);
        if target.gzip {
            request = request.header("grpc-encoding", "gzip");
        }
        for (name, value) in &target.headers {
            request = request.header(name, value);
        }
        request.body(())
    }
}

fn block_until<T>(runtime: &Runtime, deadline: Instant, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    runtime.block_on(async { tokio::time::timeout_at(deadline.into(), work).await })?
}

async fn start_http2(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> io::Result<SendRequest<Bytes>> {
    let (sender, connection) = h2::client::handshake(stream).await.map_err(into_io)?;
    tokio::spawn(connection);
    Ok(sender)
}

fn into_io(error: h2::Error) -> io::Error {
    if error.is_io() {
        return error.into_io().unwrap_or_else(|| io::ErrorKind::Other.into());
    }
    io::Error::other(format!("{error}; check that the endpoint's port serves gRPC"))
}

async fn exchange(sender: SendRequest<Bytes>, request: http::Request<()>, frame: Bytes) -> Result<Answer, h2::Error> {
    let (response, mut stream) = sender.ready().await?.send_request(request, false)?;
    stream.send_data(frame, true)?;
    let (head, mut incoming) = response.await?.into_parts();
    let mut answer = Answer { status: head.status.as_u16(), metadata: head.headers, body: Vec::new() };
    if answer.metadata.contains_key("grpc-status") {
        return Ok(answer);
    }
    while let Some(chunk) = incoming.data().await {
        let chunk = chunk?;
        incoming.flow_control().release_capacity(chunk.len())?;
        if answer.body.len() < MAX_ANSWER_BYTES {
            answer.body.extend_from_slice(&chunk);
        }
    }
    answer.metadata.extend(incoming.trailers().await?.unwrap_or_default());
    Ok(answer)
}

impl Answer {
    fn into_message(self) -> Result<Vec<u8>, Failure> {
        let code = self.metadata.get("grpc-status").and_then(|code| code.to_str().ok()?.parse().ok());
        match code {
            Some(0) => Ok(self.message()),
            Some(code) => Err(self.failure(code)),
            None if self.status == 200 => {
                Err(Failure::new(FailureKind::Refused, "its answer is not gRPC; check OTEL_EXPORTER_OTLP_PROTOCOL"))
            }
            // A gateway has answered in the collector's place.
            None => Err(Failure::of_status(self.status, None, &self.body)),
        }
    }

    /// A frame is a byte that says whether it is compressed, four of length, and the message.
    fn message(&self) -> Vec<u8> {
        let content = self.body.get(5..).unwrap_or_default();
        if self.body.first() != Some(&1) {
            return content.to_vec();
        }
        let mut message = Vec::new();
        let _ = GzDecoder::new(content).take(MAX_ANSWER_BYTES as u64).read_to_end(&mut message);
        message
    }

    /// Classes a status as the OTLP specification has it.
    fn failure(&self, code: usize) -> Failure {
        let name = CODES.get(code).unwrap_or(&"UNKNOWN");
        let words = self.metadata.get("grpc-message").map_or(&[][..], |words| words.as_bytes());
        let words = percent_decode(words).decode_utf8_lossy();
        let retry_after = self.retry_delay();
        let kind = match *name {
            // No code stands for size alone. These are the words of the servers in Go, Rust and Java.
            "RESOURCE_EXHAUSTED" | "OUT_OF_RANGE"
                if ["larger than", "too large", "maximum size"].iter().any(|sign| words.contains(sign)) =>
            {
                FailureKind::TooLarge
            }
            "RESOURCE_EXHAUSTED" if retry_after.is_some() => FailureKind::Unavailable { retry_after },
            "CANCELLED" | "DEADLINE_EXCEEDED" | "ABORTED" | "OUT_OF_RANGE" | "UNAVAILABLE" | "DATA_LOSS" => {
                FailureKind::Unavailable { retry_after }
            }
            _ => FailureKind::Refused,
        };
        Failure::new(kind, with_words(&format!("gRPC {name}"), &words))
    }

    fn retry_delay(&self) -> Option<Duration> {
        let encoded = self.metadata.get("grpc-status-details-bin")?.to_str().ok()?;
        let status = Status::decode(&BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok()?[..]).ok()?;
        let detail = status.details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
        let delay = RetryInfo::decode(&detail.value[..]).ok()?.delay.unwrap_or_default();
        Duration::from_secs(delay.seconds.try_into().ok()?)
            .checked_add(Duration::from_nanos(delay.nanos.try_into().ok()?))
    }
}

/// `google.rpc.RetryInfo`.
#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    delay: Option<Delay>,
}

/// `google.protobuf.Duration`.
#[derive(Message)]
struct Delay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}
