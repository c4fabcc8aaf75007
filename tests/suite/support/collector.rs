//! A collector that can be slow, broken or strict on demand. It speaks OTLP over HTTP and gRPC.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTracePartialSuccess, ExportTraceServiceResponse};
use prost::Message;

use super::pipeline::Sandbox;
use super::pki::Pki;
use super::telemetry::Telemetry;

#[derive(Clone, Default)]
pub struct Behaviour {
    pub delay: Duration,
    /// The HTTP statuses of the first requests for traces. All but 200 are failures.
    pub failures: VecDeque<u16>,
    /// How many spans of each batch it says that it rejected.
    pub rejects: i64,
    /// While this is set, every request of either signal is answered with a 503.
    pub is_down: bool,
    /// The seconds for which a failure asks the client to stay away.
    pub retry_after: Option<u8>,
    /// A larger request is refused.
    pub most_bytes: Option<usize>,
    /// A larger request has its connection closed, with no response.
    pub cuts_off_above: Option<usize>,
    /// A success has no message: it is a 204, or over gRPC only a status among the headers.
    pub is_terse: bool,
}

#[derive(Default)]
struct Received {
    behaviour: Behaviour,
    telemetry: Telemetry,
    headers: Vec<HeaderMap>,
    /// When each request came, for metrics and for traces.
    times: [Vec<Instant>; 2],
}

pub struct Collector {
    pub url: String,
    received: Arc<Mutex<Received>>,
    _runtime: tokio::runtime::Runtime,
}

impl Collector {
    pub fn start() -> Self {
        Self::with(Behaviour::default(), None)
    }

    /// With `pki`, it wants TLS and a client's certificate.
    pub fn with(behaviour: Behaviour, pki: Option<&Pki>) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http{}://{}", if pki.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let (received, tls) = (
            Arc::new(Mutex::new(Received { behaviour, ..Received::default() })),
            pki.map(|pki| pki.acceptor(&["h2", "http/1.1"])),
        );
        let shared = received.clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (shared, tls) = (shared.clone(), tls.clone());
                socket.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    let service = hyper::service::service_fn(|request| answer(request, shared.clone()));
                    let server = auto::Builder::new(TokioExecutor::new());
                    match tls {
                        Some(tls) => server.serve_connection(TokioIo::new(tls.accept(socket).await?), service).await,
                        None => server.serve_connection(TokioIo::new(socket), service).await,
                    }
                });
            }
        });
        Self { url, received, _runtime: runtime }
    }

    /// A sandbox that exports here.
    pub fn sandbox(&self) -> Sandbox {
        Sandbox::new().env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url)
    }

    pub fn telemetry(&self) -> Telemetry {
        self.received.lock().unwrap().telemetry.clone()
    }

    pub fn set_down(&self, is_down: bool) {
        self.received.lock().unwrap().behaviour.is_down = is_down;
    }

    /// When each request came, taken or not: those for metrics, and those for traces.
    pub fn times(&self) -> [Vec<Instant>; 2] {
        self.received.lock().unwrap().times.clone()
    }

    pub fn headers(&self) -> Vec<HeaderMap> {
        self.received.lock().unwrap().headers.clone()
    }
}

fn decode<T: Message + Default + for<'de> serde::Deserialize<'de>>(headers: &HeaderMap, body: &[u8]) -> T {
    let mut plain = body.to_vec();
    if headers.contains_key("content-encoding") || headers.contains_key("grpc-encoding") {
        plain.clear();
        flate2::read::GzDecoder::new(body).read_to_end(&mut plain).unwrap();
    }
    assert!(plain.len() < 4 << 20, "a gRPC server would refuse this");
    if headers["content-type"] == "application/json" {
        serde_json::from_slice(&plain).unwrap()
    } else {
        T::decode(&plain[..]).unwrap()
    }
}

async fn answer(
    request: Request<Incoming>,
    shared: Arc<Mutex<Received>>,
) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>, Box<dyn std::error::Error + Send + Sync>>
{
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    if shared.lock().unwrap().behaviour.cuts_off_above.is_some_and(|max| body.len() > max) {
        return Err("too large".into());
    }
    let is_grpc = head.headers["content-type"] == "application/grpc";
    let is_logs = matches!(head.uri.path(), "/v1/logs" | "/opentelemetry.proto.collector.logs.v1.LogsService/Export");
    let is_traces = match head.uri.path() {
        "/v1/traces" | "/opentelemetry.proto.collector.trace.v1.TraceService/Export" => true,
        "/v1/metrics" | "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export" => false,
        _ if is_logs => false,
        other => panic!("nothing is served at {other}"),
    };
    let delay = shared.lock().unwrap().behaviour.delay;
    tokio::time::sleep(delay).await;

    let mut received = shared.lock().unwrap();
    received.times[usize::from(is_traces)].push(Instant::now());
    let behaviour = &mut received.behaviour;
    let retry_after = behaviour.retry_after;
    let failure = match behaviour.most_bytes {
        _ if behaviour.is_down => Some(503),
        Some(most) if body.len() > most => Some(413),
        _ if is_traces => behaviour.failures.pop_front().filter(|&status| status != 200),
        _ => None,
    };
    let message = &body[if is_grpc { 5 } else { 0 }..];
    match (failure, is_traces) {
        (Some(_), _) => {}
        (None, true) => received.telemetry.add_traces(decode(&head.headers, message)),
        (None, false) if is_logs => received.telemetry.add_log_records(decode(&head.headers, message)),
        (None, false) => received.telemetry.add_metrics(decode(&head.headers, message)),
    }
    received.headers.push(head.headers);
    let rejected_spans = if is_traces { received.behaviour.rejects } else { 0 };
    let is_json = received.headers.last().unwrap()["content-type"] == "application/json";
    let reason = if failure == Some(413) { "message larger than max" } else { "the reason" };
    let mut reply = match failure {
        Some(_) if is_json => serde_json::json!({"message": reason}).to_string().into_bytes(),
        Some(_) => field(2, reason.as_bytes()),
        None if rejected_spans == 0 => Vec::new(),
        None if is_json => {
            let partial = serde_json::json!({"rejectedSpans": rejected_spans.to_string(), "errorMessage": "too old"});
            serde_json::json!({"partialSuccess": partial}).to_string().into_bytes()
        }
        None => {
            let partial_success = Some(ExportTracePartialSuccess { rejected_spans, error_message: "too old".into() });
            ExportTraceServiceResponse { partial_success }.encode_to_vec()
        }
    };
    let mut response = Response::builder().status(failure.unwrap_or(200));
    if let Some(seconds) = retry_after {
        response = response.header("retry-after", seconds.to_string());
    }
    let mut trailers = None;
    if received.behaviour.is_terse && failure.is_none() {
        response = if is_grpc { response.header("grpc-status", "0") } else { response.status(204) };
    } else if is_grpc {
        reply = [&[0], &(reply.len() as u32).to_be_bytes()[..], &reply].concat();
        response = response.status(200).header("content-type", "application/grpc");
        trailers = Some(Ok(grpc_trailers(failure, reason, retry_after)));
    }
    Ok(response.body(Full::new(Bytes::from(reply)).with_trailers(std::future::ready(trailers))).unwrap())
}

/// A short protobuf field that holds text or a message.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, content.len() as u8], content].concat()
}

fn grpc_trailers(failure: Option<u16>, reason: &str, retry_after: Option<u8>) -> HeaderMap {
    let code = match failure {
        None => "0",
        Some(503) => "14",
        Some(413) => "8",
        Some(_) => "3",
    };
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", code.parse().unwrap());
    if failure.is_some() {
        trailers.insert("grpc-message", reason.replace(' ', "%20").parse().unwrap());
    }
    if let Some(seconds) = retry_after {
        let any = [field(1, b"type.googleapis.com/google.rpc.RetryInfo"), field(2, &field(1, &[8, seconds]))].concat();
        trailers.insert("grpc-status-details-bin", BASE64_STANDARD.encode(field(3, &any)).parse().unwrap());
    }
    trailers
}
