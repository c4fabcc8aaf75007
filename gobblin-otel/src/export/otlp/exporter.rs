//! Sets up the exporters of `opentelemetry-otlp`.

use std::io;

use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{Compression, Protocol, RetryPolicy, WithExportConfig, WithHttpConfig};

use super::payload::Payload;
use super::target::Target;

/// An exporter's `builder`, set to give each request to `deliver`, with its items not yet counted.
///
/// The exporter would read its options from the process's environment, take a bad value for an error, and know of
/// no certificates. So its headers and its timeout go unused, and those of `target` apply.
pub(super) fn configure<B: WithExportConfig + WithHttpConfig>(
    builder: B,
    target: &Target,
    deliver: impl Fn(Payload) + Send + Sync + 'static,
) -> B {
    let builder = builder
        .with_endpoint(gobblin_net::http::url::origin(&target.url))
        .with_protocol(Protocol::HttpBinary)
        .with_retry_policy(RetryPolicy::disabled())
        .with_max_request_body_size(usize::MAX)
        .with_http_client(PolicyClient(deliver));
    // It cannot be told to compress nothing, and the program may have compiled zstd into it.
    let is_zstd = |name| std::env::var(name).is_ok_and(|value| value.eq_ignore_ascii_case("zstd"));
    if target.gzip || target.signal.variables("COMPRESSION").into_iter().any(is_zstd) {
        return builder.with_compression(Compression::Gzip);
    }
    builder
}

/// Builds an exporter, whose own warnings would repeat ours.
pub(super) fn build<E>(build: impl FnOnce() -> Result<E, opentelemetry_otlp::ExporterBuildError>) -> io::Result<E> {
    gobblin_net::http::untraced(build).map_err(io::Error::other)
}

struct PolicyClient<F>(F);

impl<F> std::fmt::Debug for PolicyClient<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("PolicyClient")
    }
}

#[async_trait::async_trait]
impl<F: Fn(Payload) + Send + Sync> HttpClient for PolicyClient<F> {
    /// It blocks, as the exporter has a thread to itself. Whatever fails has been counted and said when it returns.
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        // `OTEL_EXPORTER_OTLP_HEADERS` can falsify its headers. No protobuf message starts as gzip does.
        let is_gzipped = request.body().starts_with(&[0x1f, 0x8b]);
        self.0(Payload { body: request.into_body(), is_gzipped, items: 0 });
        Ok(Response::default())
    }
}
