//! OTLP over gRPC, by tonic: one unary call at a time.

use std::error::Error;
use std::fs;
use std::sync::Arc;

use gobblin_net::http::{HttpError, Runtime, causes, url};
use gobblin_net::tls::{self, Check, TlsError, Verifier};
use http::header::{CONTENT_TYPE, USER_AGENT};
use http::uri::PathAndQuery;
use prost::bytes::{Buf, BufMut, Bytes};
use tonic::client::Grpc;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status, TimeoutExpired};
use tonic_types::StatusExt;
use tower::{BoxError, ServiceExt};

use super::failure::{Failure, FailureKind, with_words};
use super::target::{Signal, Target};

pub(super) struct GrpcTransport {
    target: Arc<Target>,
    endpoint: Endpoint,
    channel: Option<Channel>,
    runtime: Runtime,
}

impl GrpcTransport {
    pub fn new(target: Arc<Target>) -> Result<Self, TlsError> {
        Ok(Self { endpoint: endpoint(&target)?, target, channel: None, runtime: Runtime::default() })
    }

    /// Calls `Export` with `message`, and returns the message of a successful response.
    pub fn send(&mut self, message: Bytes) -> Result<Vec<u8>, Failure> {
        let Self { target, endpoint, channel: kept, runtime } = self;
        let outcome = runtime.block_on(target.timeout, async {
            let channel = match kept.take() {
                Some(channel) => channel,
                None => endpoint.connect().await.map_err(|error| HttpError::of(&error, true))?,
            };
            let outcome = match export(channel.clone(), target, message).await {
                Ok(response) => Ok(response),
                Err(status) => Err(classify(&status, target)?),
            };
            *kept = Some(channel);
            Ok(outcome)
        });
        outcome.unwrap_or_else(|error| {
            *runtime = Runtime::default();
            Err(Failure::of_network(&error))
        })
    }
}

fn endpoint(target: &Target) -> Result<Endpoint, TlsError> {
    let unusable = |error: tonic::transport::Error| TlsError::Client(error.into());
    let mut endpoint = Endpoint::from_shared(url::origin(&target.url)).map_err(unusable)?;
    if let Some(agent) = target.headers.get(USER_AGENT) {
        endpoint = endpoint.user_agent(agent.clone()).map_err(unusable)?;
    }
    if !url::is_https(&target.url) {
        return Ok(endpoint);
    }
    let link = target.link();
    // Some gateways speak HTTP/2 without agreeing on it first.
    let mut config = ClientTlsConfig::new().assume_http2(true);
    if let Some((certificate, key)) = link.identity {
        // tonic's errors would not name the file at fault.
        tls::client(Verifier::trusting_nobody(), link.identity)?;
        let read = |path| fs::read(path).map_err(|error| TlsError::Client(error.into()));
        config = config.identity(Identity::from_pem(read(certificate)?, read(key)?));
    }
    let verifier = Verifier::new(link.ca_file, Check::Identity)?;
    endpoint.tls_config_with_verifier(config, Arc::new(verifier)).map_err(unusable)
}

async fn export(channel: Channel, target: &Target, message: Bytes) -> Result<Vec<u8>, Status> {
    let path = PathAndQuery::from_static(match target.signal {
        Signal::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
        Signal::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        Signal::Logs => "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    });
    let mut request = tonic::Request::new(message);
    *request.metadata_mut() = MetadataMap::from_headers(target.headers.clone());
    request.set_timeout(target.timeout);
    let mut client = Grpc::new(channel.map_result(only_grpc)).accept_compressed(CompressionEncoding::Gzip);
    if target.gzip {
        client = client.send_compressed(CompressionEncoding::Gzip);
    }
    client.ready().await.map_err(Status::from_error)?;
    // A unary call would take a success with no message for a failure.
    let mut response = client.server_streaming(request, path, Encoded).await?.into_inner();
    let message = response.message().await?;
    response.trailers().await?;
    Ok(message.unwrap_or_default())
}

/// The HTTP status with which something else, such as a gateway, has answered in the collector's place.
#[derive(Debug, thiserror::Error)]
#[error("its answer is not gRPC")]
struct NotGrpc(u16);

/// tonic would read such a page as messages, and hide its status.
fn only_grpc<B>(response: Result<http::Response<B>, tonic::transport::Error>) -> Result<http::Response<B>, BoxError> {
    let response = response?;
    let headers = response.headers();
    let is_grpc = headers.get(CONTENT_TYPE).is_some_and(|name| name.as_bytes().starts_with(b"application/grpc"));
    if headers.contains_key("grpc-status") || (is_grpc && response.status() == 200) {
        return Ok(response);
    }
    Err(NotGrpc(response.status().as_u16()).into())
}

/// Classes a status as the OTLP specification has it. The error is for one that tonic has made of a failed connection.
fn classify(status: &Status, target: &Target) -> Result<Failure, HttpError> {
    if let Some(source) = status.source() {
        if causes(source).any(|cause| cause.is::<TimeoutExpired>()) {
            return Err(HttpError::Timeout(target.timeout));
        }
        return match (causes(source).find_map(|cause| cause.downcast_ref()), HttpError::of(source, false)) {
            (Some(NotGrpc(200)), _) => {
                Ok(Failure::new(FailureKind::Refused, "its answer is not gRPC; check OTEL_EXPORTER_OTLP_PROTOCOL"))
            }
            (Some(NotGrpc(status)), _) => Ok(Failure::of_status(*status, None, &[])),
            // A channel that was kept connects again by itself.
            _ if causes(source).any(|cause| cause.is::<tonic::ConnectError>()) => Err(HttpError::of(source, true)),
            (_, HttpError::Broken(cause)) => {
                Err(HttpError::Broken(format!("{cause}; check that the endpoint's port serves gRPC")))
            }
            (_, error) => Err(error),
        };
    }
    let words = status.message();
    let retry_after = status.get_details_retry_info().map(|info| info.retry_delay.unwrap_or_default());
    let kind = match status.code() {
        // No code stands for size alone. These are the words of the servers in Go, Rust and Java.
        Code::ResourceExhausted | Code::OutOfRange
            if ["larger than", "too large", "maximum size"].iter().any(|sign| words.contains(sign)) =>
        {
            FailureKind::TooLarge
        }
        Code::ResourceExhausted if retry_after.is_some() => FailureKind::Unavailable { retry_after },
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss => FailureKind::Unavailable { retry_after },
        _ => FailureKind::Refused,
    };
    Ok(Failure::new(kind, with_words(&format!("gRPC {:?}", status.code()), words)))
}

/// The codec for messages that are encoded already.
struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining()).into()))
    }
}
