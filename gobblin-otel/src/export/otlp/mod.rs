//! Export to an OpenTelemetry collector.
//!
//! `spans`, `metrics` and `logs` hand their data to the exporters of `opentelemetry-otlp`. Those post each request
//! to the `HttpClient` in `exporter`, which holds what they cannot do by themselves: `client` halves a request that
//! is too large and counts what is rejected, and `retry` waits for as long as the collector asks. It reaches its
//! `target` by `http` or `grpc`. Where a journal is on, the spans of jobs and failed tasks go from `journal_source`
//! through it to `journal_destination`, and from there to the same client.

mod batches;
mod client;
mod exporter;
mod failure;
#[cfg(feature = "grpc")]
mod grpc;
mod health;
mod http;
mod instance;
mod journal_destination;
mod journal_source;
mod log_record;
mod logs;
mod metrics;
mod payload;
mod probe;
mod request;
mod retry;
mod shared_client;
mod spans;
mod target;
mod zeros;

pub(crate) use self::instance::Instance;
pub(crate) use self::journal_destination::collector_route;
pub(crate) use self::journal_source::JournalSource;
pub(crate) use self::logs::LogExport;
pub(crate) use self::metrics::MetricExport;
pub use self::probe::try_collector;
pub(crate) use self::retry::Patience;
pub(crate) use self::spans::SpanExport;
pub(crate) use self::target::add_secrets;
