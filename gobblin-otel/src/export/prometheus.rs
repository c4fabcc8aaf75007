//! Serves `/metrics` from the pipeline's process.

use std::convert::Infallible;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gobblin_core::settings::Settings;
use gobblin_core::support::diagnostics::Diagnostics;
use gobblin_core::support::sync::spawn;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use opentelemetry_prometheus::PrometheusExporter;
use prometheus::proto::MetricFamily;
use prometheus::{Registry, TextEncoder};
use tokio::time::timeout;

use crate::export::drain::Drain;

/// Clients must not use up the pipeline's file descriptors.
const MAX_CLIENTS: usize = 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How soon the port is free after a shutdown.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Endpoint {
    is_stopped: Arc<AtomicBool>,
}

impl Endpoint {
    /// A port that is taken costs a warning: two runs of one pipeline may overlap.
    pub fn start(settings: &Settings, diagnostics: &Diagnostics) -> io::Result<Option<(Self, PrometheusExporter)>> {
        let Some(address) = settings.prometheus_address else { return Ok(None) };
        let listener = match TcpListener::bind(address) {
            Ok(listener) => listener,
            Err(error) => {
                diagnostics.warn(format_args!("/metrics is not served: cannot listen on {address}: {error}; free it, or change metrics.prometheus.address"));
                return Ok(None);
            }
        };
        listener.set_nonblocking(true)?;
        let endpoint = Self { is_stopped: Arc::default() };
        let registry = Registry::new();
        let reader = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .scope_info_enabled(false)
            .build()
            .map_err(io::Error::other)?;
        let is_stopped = endpoint.is_stopped.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        let listener = {
            let _context = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        spawn("prometheus", move || runtime.block_on(serve(listener, Arc::new(registry), &is_stopped)))?;
        Ok(Some((endpoint, reader)))
    }
}

async fn serve(listener: tokio::net::TcpListener, registry: Arc<Registry>, is_stopped: &AtomicBool) {
    while !is_stopped.load(Relaxed) {
        match timeout(POLL_INTERVAL, listener.accept()).await {
            // Each client that is being served holds the registry.
            Ok(Ok((client, _))) if Arc::strong_count(&registry) <= MAX_CLIENTS => {
                let registry = registry.clone();
                let service = hyper::service::service_fn(move |request| {
                    std::future::ready(Ok::<_, Infallible>(answer(&request, &registry)))
                });
                tokio::spawn(timeout(
                    REQUEST_TIMEOUT,
                    http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(client), service),
                ));
            }
            Ok(Err(_)) => tokio::time::sleep(POLL_INTERVAL).await,
            // No client has come, or one too many, which is dropped.
            _ => {}
        }
    }
}

/// The exporter adds a unit even to a name that ends in it, which Prometheus's own OTLP receiver
/// does not. And to Prometheus, a name that ends in `_count` is part of a histogram.
const RENAMED: [(&str, &str); 5] = [
    ("_bytes_per_second_bytes_per_second", "_bytes_per_second"),
    ("_per_second_per_second", "_per_second"),
    ("_bytes_bytes_total", "_bytes_total"),
    ("_thread_count", "_threads"),
    ("_unix_file_descriptor_count", "_open_fds"),
];

fn gather(registry: &Registry) -> Vec<MetricFamily> {
    let mut families = registry.gather();
    for family in &mut families {
        if let Some(name) =
            RENAMED.iter().find_map(|(ending, better)| Some(format!("{}{better}", family.name().strip_suffix(ending)?)))
        {
            family.set_name(name);
        }
    }
    families
}

fn answer<B>(request: &Request<B>, registry: &Registry) -> Response<String> {
    let (status, body) = match request.uri().path() {
        "/metrics" => match TextEncoder::new().encode_to_string(&gather(registry)) {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
        },
        _ => (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}

impl Drain for Endpoint {
    fn close(&self) {}

    fn is_done(&self) -> bool {
        true
    }

    fn stop(&self) -> Vec<String> {
        self.is_stopped.store(true, Relaxed);
        Vec::new()
    }
}
